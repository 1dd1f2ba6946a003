//! Trusting a certificate that is itself listed in `ca` or `client_ca`.
//!
//! webpki refuses a peer's certificate that is marked as a CA, as `openssl req -x509` marks it, and
//! a server's that has only a Common Name. When the peer presents the very certificate that the
//! user listed, there is no chain to check. The peer must still prove that it holds the key.

use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::provider;

#[derive(Debug)]
pub struct Pinning {
    pub pinned: Vec<CertificateDer<'static>>,
}

impl Pinning {
    /// The parsed certificate, if it is pinned and in date.
    pub fn verify_certificate<'a>(
        &self,
        leaf: &'a CertificateDer,
        now: UnixTime,
    ) -> Result<Option<X509Certificate<'a>>, Error> {
        if !self.pinned.contains(leaf) {
            return Ok(None);
        }
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let start = parsed.validity().not_before.timestamp();
        match now.as_secs() as i64 {
            seconds if seconds < start => {
                let not_before = UnixTime::since_unix_epoch(Duration::from_secs(start.cast_unsigned()));
                Err(CertificateError::NotValidYetContext { time: now, not_before }.into())
            }
            seconds if seconds > parsed.validity().not_after.timestamp() => {
                Err(CertificateError::Expired.into())
            }
            _ => Ok(Some(parsed)),
        }
    }

    /// Before OpenSSL 3.2, a certificate with no subjectAltName is version 1, which webpki can't read.
    pub fn version_1_key<'a>(&self, leaf: &'a CertificateDer) -> Option<SubjectPublicKeyInfoDer<'a>> {
        let (_, parsed) =
            self.pinned.contains(leaf).then(|| x509_parser::parse_x509_certificate(leaf))?.ok()?;
        (parsed.version() == X509Version::V1).then(|| parsed.tbs_certificate.subject_pki.raw.into())
    }
}

/// rustls has this only for TLS 1.3.
pub fn verify_tls12_signature_with_raw_key(
    message: &[u8],
    key: &SubjectPublicKeyInfoDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = webpki::RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
    let schemes = provider().signature_verification_algorithms.mapping.iter();
    schemes
        .filter(|(scheme, _)| *scheme == signed.scheme)
        .flat_map(|(_, algorithms)| *algorithms)
        .find(|algorithm| key.verify_signature(**algorithm, message, signed.signature()).is_ok())
        .map(|_| HandshakeSignatureValid::assertion())
        .ok_or(CertificateError::BadSignature.into())
}
