//! `zipwire cert`

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{CertifiedIssuer, ExtendedKeyUsagePurpose, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256};
use rustls::pki_types::ServerName;

use crate::output::{self, NewFile, PRIVATE, PUBLIC};
use crate::tls::issuing::{describe_authority, describe_leaf};

const DEFAULT_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// With the day before, the longest that Apple's TLS clients accept.
const VALID_DAYS: u32 = 824;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to
    #[arg(long, default_value = "certs")]
    dir: PathBuf,

    /// Replace files that already exist
    #[arg(long)]
    force: bool,

    /// The server's host names and IP addresses
    #[arg(value_name = "NAME", default_values = DEFAULT_NAMES, value_parser = host_name)]
    names: Vec<String>,
}

fn host_name(name: &str) -> Result<String, &'static str> {
    match ServerName::try_from(name.strip_prefix("*.").unwrap_or(name)) {
        Ok(_) => Ok(name.into()),
        Err(_) => Err("not a host name or IP address"),
    }
}

pub fn run(args: &Args) -> Result<()> {
    write_all(&args.dir, &args.names, args.force)?;
    let (dir, names) = (&args.dir, args.names.join(", "));
    writeln!(
        io::stdout(),
        "Wrote ca.pem, server.pem, server.key, client.pem and client.key in {dir:?}, for {names}, valid for {VALID_DAYS} days"
    )?;
    Ok(())
}

/// For the commands that need no set-up.
pub fn make_if_missing() -> Result<()> {
    let dir = Path::new("certs");
    if !dir.join("server.pem").exists() {
        write_all(dir, &DEFAULT_NAMES.map(String::from), false)?;
        tracing::info!("made certificates in certs/ for {}", DEFAULT_NAMES.join(", "));
    }
    Ok(())
}

/// The CA's key is not kept, so nothing else can ever be signed with it.
pub fn write_all(dir: &Path, names: &[String], force: bool) -> Result<()> {
    let ca =
        CertifiedIssuer::self_signed(describe_authority("zipwire CA", VALID_DAYS)?, KeyPair::generate()?)?;
    let mut files = vec![NewFile::new(dir.join("ca.pem"), ca.pem(), PUBLIC)];
    // Solace's clients offer only RSA suites on TLS 1.2. Elsewhere, ECDSA is smaller and faster.
    for (role, names, usage, algorithm) in [
        ("server", names, ExtendedKeyUsagePurpose::ServerAuth, &PKCS_RSA_SHA256),
        ("client", &[], ExtendedKeyUsagePurpose::ClientAuth, &PKCS_ECDSA_P256_SHA256),
    ] {
        let leaf =
            describe_leaf(names.first().map_or("zipwire client", |name| name), names, usage, VALID_DAYS)?;
        let (path, key) = (dir.join(role), KeyPair::generate_for(algorithm)?);
        // A key that anyone could read doesn't pass that on to its replacement.
        let key_path = path.with_extension("key");
        let template = key_path.metadata().is_ok_and(|old| old.mode() & 0o004 == 0).then_some(&*key_path);
        files.push(NewFile::new(&key_path, key.serialize_pem(), PRIVATE).with_access_of(template));
        files.push(NewFile::new(path.with_extension("pem"), leaf.signed_by(&key, &ca)?.pem(), PUBLIC));
    }
    output::write_together(&files, force)
}
