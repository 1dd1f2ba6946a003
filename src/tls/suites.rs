//! The cipher suites, and how much one key may encrypt.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CipherSuiteCommon, CryptoProvider, aws_lc_rs};
use rustls::{CipherSuite, SupportedCipherSuite, Tls12CipherSuite};

const FULL_RECORD: u64 = 16 << 10;

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        // TLS 1.2 can't change keys, and only ChaCha20 never wears one out.
        provider.cipher_suites.sort_by_key(|suite| match suite.suite() {
            CipherSuite::TLS13_AES_128_GCM_SHA256 => 0,
            _ if suite.tls13().is_some() => 1,
            CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            | CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 => 2,
            _ => 3,
        });
        for suite in &mut provider.cipher_suites {
            if let SupportedCipherSuite::Tls12(suite) = suite {
                *suite = Box::leak(without_record_limit(suite).into());
            }
        }
        provider.into()
    });
    PROVIDER.clone()
}

/// rustls counts every record as a full one, and at its limit closes as if all were well.
/// Whoever writes must apply [`bytes_per_key`] instead.
fn without_record_limit(suite: &Tls12CipherSuite) -> Tls12CipherSuite {
    Tls12CipherSuite {
        common: CipherSuiteCommon { confidentiality_limit: u64::MAX, ..suite.common },
        ..*suite
    }
}

/// What a connection can safely send. The limits are in full records (RFC 8446, 5.5), and
/// TLS 1.3 changes its keys before it gets there.
pub fn bytes_per_key(negotiated: CipherSuite) -> u64 {
    let records = aws_lc_rs::ALL_CIPHER_SUITES.iter().find_map(|suite| match suite {
        SupportedCipherSuite::Tls12(suite) if suite.common.suite == negotiated => {
            Some(suite.common.confidentiality_limit)
        }
        _ => None,
    });
    records.unwrap_or(u64::MAX).saturating_mul(FULL_RECORD)
}
