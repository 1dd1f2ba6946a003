//! A hub's CA: its key, the sites that it has invited, and its list of revoked certificates.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    CertificateParams, CertificateRevocationListParams, ExtendedKeyUsagePurpose, Issuer, KeyIdMethod,
    KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, PublicKeyData, RevokedCertParams, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use x509_parser::certificate::X509Certificate;

use crate::clock;
use crate::document::read_text;
use crate::output::{NewFile, PRIVATE, PUBLIC};
use crate::tls::issuing::{describe_authority, describe_leaf};
use crate::tls::serial;

/// Nobody visits a site to renew its file, and one that is lost can be revoked.
const VALID_DAYS: u32 = 20 * 365;

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
    revoked: Vec<RevokedCertParams>,
    list: PathBuf,
    /// Holds each site's latest certificate.
    sites: PathBuf,
    /// Two commands at once would each write a list without the other's revocation.
    _lock: Option<File>,
}

pub struct Identity {
    pub certificate: String,
    pub key: String,
}

#[derive(PartialEq, Eq)]
pub enum Invitation {
    Valid,
    Revoked,
}

impl Authority {
    /// With the files that will hold it.
    pub fn new(path: &Path, list: &Path) -> Result<(Self, Vec<NewFile>)> {
        let (certificate, issuer, mut files) = create_issuer("zipwire hub CA", path)?;
        let sites = get_sites_directory(path);
        let new = Self { certificate, issuer, revoked: Vec::new(), list: list.into(), sites, _lock: None };
        files.push(new.create_revocation_list()?);
        Ok((new, files))
    }

    pub fn open(path: &Path, list: &Path) -> Result<Self> {
        let key_path = get_key_path(path);
        let lock = File::open(&key_path).and_then(|file| file.lock().map(|()| file));
        let lock = lock.with_context(|| format!("cannot use the CA's key, {key_path:?}"))?;
        let (certificate, issuer) = open_issuer(path)?;
        Ok(Self {
            issuer,
            certificate,
            revoked: read_revoked(list).with_context(|| format!("cannot use {list:?}"))?,
            list: list.into(),
            sites: get_sites_directory(path),
            _lock: Some(lock),
        })
    }

    pub fn certify_hub(&self, host: &str) -> Result<Identity> {
        let parameters =
            describe_leaf(host, &[host.into()], ExtendedKeyUsagePurpose::ServerAuth, VALID_DAYS)?;
        sign_leaf(&parameters, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, &self.issuer)
    }

    /// With the record of the invitation. It is no server's, so no site can pose as the hub.
    pub fn certify_site(&self, name: &str, is_renewal: bool) -> Result<(Identity, NewFile)> {
        let mut parameters = describe_leaf(name, &[], ExtendedKeyUsagePurpose::ClientAuth, VALID_DAYS)?;
        let revocation_time = self.get_revocation_time(name).unwrap_or(0);
        parameters.serial_number = Some(serial::generate_site_serial(revocation_time, is_renewal).into());
        // The hub orders a site's certificates by this date.
        if let Some(previous) = self.read_record(name, |site| site.validity().not_before.to_datetime())? {
            parameters.not_before = parameters.not_before.max(previous + Duration::from_secs(1));
        }
        let identity = sign_leaf(&parameters, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, &self.issuer)?;
        let record = NewFile::new(self.get_record_path(name, "pem"), identity.certificate.clone(), PUBLIC);
        Ok((identity, record.readable_by_all()))
    }

    /// A certificate for a site's ports, the CA's for its devices, and any new files of that CA. Each site has its own
    /// CA, so that its key can pose as neither the hub nor another site. With `keeps_ca`, devices need no new file.
    pub fn certify_ports(
        &self,
        name: &str,
        host: &str,
        keeps_ca: bool,
    ) -> Result<(Identity, String, Vec<NewFile>)> {
        let path = self.sites.with_file_name("devices").join(format!("{}.pem", name.to_ascii_lowercase()));
        let (ca, issuer, files) = match keeps_ca && path.exists() {
            true => open_issuer(&path).map(|(ca, issuer)| (ca, issuer, Vec::new()))?,
            false => create_issuer("zipwire device CA", &path)?,
        };
        let parameters =
            describe_leaf(host, &[host.into()], ExtendedKeyUsagePurpose::ServerAuth, VALID_DAYS)?;
        // Some devices offer only RSA suites.
        Ok((sign_leaf(&parameters, KeyPair::generate_for(&PKCS_RSA_SHA256)?, &issuer)?, ca, files))
    }

    /// The state of the latest invitation of `name`, if there is a record of one.
    pub fn get_invitation(&self, name: &str) -> Result<Option<Invitation>> {
        self.read_record(name, |site| {
            let is_listed =
                self.revoked.iter().any(|entry| entry.serial_number.as_ref() == site.raw_serial());
            let is_name_revoked = self
                .get_revocation_time(name)
                .is_some_and(|time| !serial::follows_revocation(site.raw_serial(), time));
            if is_listed || is_name_revoked { Invitation::Revoked } else { Invitation::Valid }
        })
    }

    /// All that were ever invited, in order.
    pub fn list_sites(&self) -> Vec<String> {
        read_invitations(&self.sites).into_keys().collect()
    }

    /// Revokes every certificate of `name` so far, once the file is written. Also returns the entry's date.
    pub fn revoke(&mut self, name: &str) -> Result<(NewFile, u64)> {
        let now = clock::get_unix_time()?.as_secs();
        // Release 0.2, and other programs, know only a certificate's own entry.
        if self.get_invitation(name)? == Some(Invitation::Valid) {
            let serial = self.read_record(name, |site| SerialNumber::from_slice(site.raw_serial()))?;
            self.revoked.extend(serial.map(|serial| create_entry(serial, now)));
        }
        let time = self.get_revocation_time(name).map_or(now, |previous| now.max(previous + 1));
        // No later revocation may have this date, even after a backup without this one has been restored.
        std::thread::sleep(
            Duration::from_secs(now + 1).saturating_sub(clock::get_unix_time()?).min(Duration::from_secs(1)),
        );
        let name_serial = SerialNumber::from(serial::compute_name_serial(&name.to_ascii_lowercase()));
        self.revoked.retain(|entry| entry.serial_number != name_serial);
        self.revoked.push(create_entry(name_serial, time));
        Ok((self.create_revocation_list()?, time))
    }

    /// The hub takes a site's name in any letter case.
    pub fn get_record_path(&self, name: &str, extension: &str) -> PathBuf {
        self.sites.join(format!("{}.{extension}", name.to_ascii_lowercase()))
    }

    fn read_record<T>(&self, name: &str, read: impl FnOnce(&X509Certificate) -> T) -> Result<Option<T>> {
        let path = self.get_record_path(name, "pem");
        let is_absent = path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        (!is_absent).then(|| read_certificate(&path, read)).transpose()
    }

    fn get_revocation_time(&self, name: &str) -> Option<u64> {
        let name_serial = serial::compute_name_serial(&name.to_ascii_lowercase());
        let entry = self.revoked.iter().find(|entry| entry.serial_number.as_ref() == name_serial)?;
        entry.revocation_time.unix_timestamp().try_into().ok()
    }

    /// Fails before 1970: webpki cannot parse such a date, so the hub would reject the whole CRL.
    fn create_revocation_list(&self) -> Result<NewFile> {
        let list = CertificateRevocationListParams {
            this_update: rcgen::date_time_ymd(1970, 1, 1) + clock::get_unix_time()?,
            // RFC 5280's date for "never".
            next_update: rcgen::date_time_ymd(9999, 12, 31),
            crl_number: (1 + self.revoked.len() as u64).into(),
            issuing_distribution_point: None,
            revoked_certs: self.revoked.clone(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(NewFile::new(&self.list, list.signed_by(&self.issuer)?.pem()?, PUBLIC).readable_by_all())
    }
}

pub fn get_key_path(certificate: &Path) -> PathBuf {
    certificate.with_extension("key")
}

pub fn get_sites_directory(ca_certificate: &Path) -> PathBuf {
    ca_certificate.with_file_name("sites")
}

/// Each site's latest certificate, in DER. A record that can't be read is left out.
pub fn read_invitations(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let read_record = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(".pem")?.to_lowercase();
        Some((name, CertificateDer::from_pem_file(entry.path()).ok()?.to_vec()))
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(read_record).collect()
}

pub fn read_certificate<T>(path: &Path, read: impl FnOnce(&X509Certificate) -> T) -> Result<T> {
    let parsed = || -> Result<T> {
        let der = CertificateDer::from_pem_slice(read_text(path)?.as_bytes())?;
        Ok(read(&x509_parser::parse_x509_certificate(&der)?.1))
    };
    parsed().with_context(|| format!("cannot use {path:?}"))
}

/// Its certificate, and the files that will hold it at `path`.
fn create_issuer(common_name: &str, path: &Path) -> Result<(String, Issuer<'static, KeyPair>, Vec<NewFile>)> {
    let (parameters, key) =
        (describe_authority(common_name, VALID_DAYS)?, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);
    let certificate = parameters.self_signed(&key)?.pem();
    let files = vec![
        NewFile::new(path, certificate.clone(), PUBLIC).readable_by_all(),
        NewFile::new(get_key_path(path), key.serialize_pem(), PRIVATE),
    ];
    Ok((certificate, Issuer::new(parameters, key), files))
}

fn open_issuer(path: &Path) -> Result<(String, Issuer<'static, KeyPair>)> {
    let key_path = get_key_path(path);
    let key = read_text(&key_path).ok().and_then(|text| KeyPair::from_pem(&text).ok());
    let key = key.ok_or_else(|| anyhow!("cannot use the CA's key, {key_path:?}"))?;
    let matches = read_certificate(path, |ca| ca.public_key().raw == key.subject_public_key_info())?;
    ensure!(matches, "{key_path:?} is not the key of {path:?}");
    let certificate = read_text(path)?;
    let issuer = Issuer::from_ca_cert_pem(&certificate, key)?;
    Ok((certificate, issuer))
}

fn sign_leaf(parameters: &CertificateParams, key: KeyPair, issuer: &Issuer<KeyPair>) -> Result<Identity> {
    Ok(Identity { certificate: parameters.signed_by(&key, issuer)?.pem(), key: key.serialize_pem() })
}

fn read_revoked(path: &Path) -> Result<Vec<RevokedCertParams>> {
    let text = read_text(path)?;
    let lists =
        CertificateRevocationListDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    // The file is written afresh, which would lose any other.
    ensure!(lists.len() == 1, "it must hold one CRL, and holds {}", lists.len());
    let (_, list) = x509_parser::parse_x509_crl(&lists[0])?;
    let entries = list.iter_revoked_certificates();
    Ok(entries
        .map(|entry| {
            create_entry(
                SerialNumber::from_slice(entry.raw_serial()),
                entry.revocation_date.timestamp().max(0) as u64,
            )
        })
        .collect())
}

fn create_entry(serial_number: SerialNumber, unix_time: u64) -> RevokedCertParams {
    let revocation_time = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(unix_time);
    RevokedCertParams { serial_number, revocation_time, reason_code: None, invalidity_date: None }
}
