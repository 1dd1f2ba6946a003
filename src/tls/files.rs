//! Reading PEM, from files or from the config itself.

use std::fmt::Display;
use std::path::PathBuf;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use super::{advise, pem};
use crate::document::{Mistake, Value, read_text};

const MAKE_CERTIFICATES: &str =
    "check the path, which starts at the config file's folder, or make certificates with: zipwire cert";
const GIVE_PEM: &str =
    "give a whole file in PEM form, with each section between its -----BEGIN and -----END lines";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct FileError {
    /// The config key that names the file.
    pub key: &'static str,
    pub problem: String,
    pub remedy: &'static str,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Path(PathBuf),
    Inline(String),
}

impl Source {
    /// Damaged PEM must not pass for a path, which errors quote.
    pub fn resolve(value: &Value) -> Result<Self, Mistake> {
        let text = value.text()?;
        let is_pem = text.contains('\n') || text.contains("-----");
        Ok(if is_pem { Self::Inline(text.into()) } else { Self::Path(value.path()?) })
    }
}

#[derive(Clone, PartialEq)]
pub struct Files(Vec<File>);

#[derive(Clone, PartialEq)]
struct File {
    key: &'static str,
    source: Source,
    text: Result<String, String>,
}

impl Files {
    pub fn read(sources: impl IntoIterator<Item = (&'static str, Source)>) -> Self {
        let read = |(key, source)| File {
            key,
            text: match &source {
                Source::Path(path) => read_text(path).map_err(|error| error.to_string()),
                Source::Inline(text) => Ok(text.clone()),
            },
            source,
        };
        Self(sources.into_iter().map(read).collect())
    }

    pub fn read_again(&self) -> Self {
        Self::read(self.0.iter().map(|file| (file.key, file.source.clone())))
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// The certificate chain in `cert`, with the matching private key in `key`.
    pub fn identity(&self, provider: &CryptoProvider) -> Result<CertifiedKey, FileError> {
        let chain = self.all("cert", "certificate")?;
        let key = self.parse_private_key()?;
        CertifiedKey::from_der(chain, key, provider).map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => self.error(
                "key",
                "the key does not match the certificate",
                "give the key that the certificate was made for, and put that certificate first in `cert`",
            ),
            rustls::Error::InvalidCertificate(_) => {
                let (problem, remedy) =
                    advise(&error).unwrap_or((error.to_string(), "give a valid X.509 certificate"));
                self.error("cert", problem, remedy)
            }
            error => self.error(
                "key",
                error,
                "use an RSA key of 2048 to 8192 bits, or a P-256, P-384, P-521 or Ed25519 key",
            ),
        })
    }

    pub fn parse_private_key(&self) -> Result<PrivateKeyDer<'static>, FileError> {
        let text = self.text("key")?;
        if text.contains("ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.error(
                "key",
                "the key is encrypted",
                "decrypt it with: openssl pkey -in OLD.key -out NEW.key",
            ));
        }
        let key = pem::private_key(text).map_err(|problem| self.error("key", problem, GIVE_PEM))?;
        key.ok_or_else(|| {
            self.error("key", "it holds no private key", "give a PEM file with a PKCS#8, PKCS#1 or SEC1 key")
        })
    }

    /// The certificates in a file, each of which must be usable as a trust anchor.
    pub fn parse_roots(&self, key: &'static str) -> Result<Vec<CertificateDer<'static>>, FileError> {
        let certificates: Vec<CertificateDer> = self.all(key, "certificate")?;
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots
                .add(certificate.clone())
                .map_err(|error| self.error(key, error, "give the CA's certificate in PEM form"))?;
        }
        Ok(certificates)
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        match &self.find(key)?.source {
            Source::Path(path) => Some(path.clone()),
            Source::Inline(_) => None,
        }
    }

    /// For a message.
    pub fn name(&self, key: &str) -> String {
        self.path(key).map_or_else(|| format!("the text in `{key}`"), |path| format!("{path:?}"))
    }

    pub fn error(&self, key: &'static str, problem: impl Display, remedy: &'static str) -> FileError {
        FileError { key, problem: format!("cannot use {}: {problem}", self.name(key)), remedy }
    }

    /// One at least.
    pub fn all<T: PemObject>(&self, key: &'static str, what: &str) -> Result<Vec<T>, FileError> {
        let items = pem::public(self.text(key)?).map_err(|problem| self.error(key, problem, GIVE_PEM))?;
        if items.is_empty() {
            return Err(self.error(key, format!("it holds no valid {what}"), GIVE_PEM));
        }
        Ok(items)
    }

    fn text(&self, key: &'static str) -> Result<&str, FileError> {
        let text = self.find(key).map_or(Ok(""), |file| file.text.as_deref());
        text.map_err(|error| self.error(key, error, MAKE_CERTIFICATES))
    }

    fn find(&self, key: &str) -> Option<&File> {
        self.0.iter().find(|file| file.key == key)
    }
}
