use std::net::TcpStream;

use rcgen::{
    CertificateRevocationListParams, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};

use super::{Folder, Zipwire};

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

/// Trusts `certs/ca.pem`, and presents `identity`.pem if one is named.
pub fn tls_client(
    folder: &Folder,
    socket: TcpStream,
    version: &'static SupportedProtocolVersion,
    identity: Option<&str>,
) -> Tls {
    let certificate =
        |name: &str| CertificateDer::from_pem_file(folder.path(name).with_extension("pem")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("certs/ca")).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
    let builder = builder.with_root_certificates(roots);
    let config = match identity {
        Some(name) => {
            let key = PrivateKeyDer::from_pem_file(folder.path(name).with_extension("key")).unwrap();
            builder.with_client_auth_cert(vec![certificate(name)], key).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let mut tls = StreamOwned::new(
        ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap(),
        socket,
    );
    // A refusal shows at the first read, as it does in TLS 1.3.
    let _ = tls.conn.complete_io(&mut tls.sock);
    tls
}

impl Zipwire {
    pub fn connect_tls(&self) -> Tls {
        tls_client(&self.folder, self.connect(), &rustls::version::TLS13, None)
    }
}

/// A PEM revocation list with one serial number.
pub fn build_crl(ca: &Issuer<KeyPair>, serial: u64) -> String {
    let (this_update, next_update) = (date_time_ymd(2020, 1, 1), date_time_ymd(2120, 1, 1));
    let revoked = RevokedCertParams {
        serial_number: serial.into(),
        revocation_time: this_update,
        reason_code: None,
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update,
        next_update,
        crl_number: serial.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(ca).unwrap().pem().unwrap()
}
