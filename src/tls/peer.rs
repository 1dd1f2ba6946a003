//! Who is at the other end of a TLS connection.

use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;

pub struct Peer {
    pub chain: Vec<CertificateDer<'static>>,
    /// Its certificate's Common Name and DNS names, in lower case.
    pub names: Vec<String>,
    /// When its certificate became valid, in Unix time.
    pub not_before: i64,
    /// Its certificate is from `invite --renew`, and replaces the earlier ones of its name.
    pub is_renewal: bool,
    expires: Option<ASN1Time>,
}

impl Peer {
    pub fn new(chain: &[CertificateDer<'static>]) -> Self {
        let (mut names, mut expires, mut not_before, mut is_renewal) = (Vec::new(), None, 0, false);
        if let Some(Ok((_, leaf))) = chain.first().map(|leaf| x509_parser::parse_x509_certificate(leaf)) {
            expires = Some(leaf.validity().not_after);
            not_before = leaf.validity().not_before.timestamp();
            is_renewal = super::serial::is_renewal(leaf.raw_serial());
            names.extend(
                leaf.subject()
                    .iter_common_name()
                    .filter_map(|name| name.as_str().ok())
                    .map(str::to_lowercase),
            );
            let alternatives = leaf.subject_alternative_name().ok().flatten();
            for name in alternatives.iter().flat_map(|names| &names.value.general_names) {
                if let GeneralName::DNSName(name) = name {
                    names.push(name.to_lowercase());
                }
            }
        }
        Self { chain: chain.into(), names, not_before, is_renewal, expires }
    }

    /// For logs and the status page.
    pub fn name(&self) -> &str {
        self.names.first().map_or("(no name)", String::as_str)
    }

    /// A resumed TLS session doesn't check this.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| ASN1Time::now() > expires)
    }

    pub fn has_same_certificate(&self, other: &Self) -> bool {
        self.chain.first() == other.chain.first()
    }
}
