//! Expired CAs and intermediates, and the revocation of a chain that has one. The shim advances the clock.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, RootCertStore, ServerConfig, ServerConnection,
    StreamOwned, SupportedProtocolVersion,
};

use crate::support::*;

type Ca = CertifiedIssuer<'static, KeyPair>;

/// In seconds. Shorter than a session's lifetime, so that a session outlasts the certificate.
const SHORT_LIFETIME: i64 = 1800;
const LONG_LIFETIME: i64 = 365 * 24 * 3600;
const EXPIRED: i64 = -3600;

const ROOT: &str = "root";
const INTERMEDIATE: &str = "intermediate";
const LEAF: &str = "localhost";
const LEAF_SERIAL: u64 = 3;
const INTERMEDIATE_SERIAL: u64 = 2;

const PLAIN: &str = "compression = 'none'\n";
const CLIENT_AUTH: &str = "compression = 'none'\n\
    tls = { cert = 'certs/server.pem', key = 'certs/server.key', client_ca = 'root.pem', client_crl = 'crl.pem' }";

fn build_parameters(name: &str, serial: u64, lifetime: i64) -> CertificateParams {
    let mut parameters = CertificateParams::new([name.into(), "127.0.0.1".into()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(serial.into());
    let expiry_time = UNIX_EPOCH.elapsed().unwrap().as_secs().strict_add_signed(lifetime);
    parameters.not_after = date_time_ymd(1970, 1, 1) + Duration::from_secs(expiry_time);
    if name != LEAF {
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    parameters
}

/// The verifying end's directory, with `root.pem` and `crl.pem`, and its peer's `chain.pem` and `chain.key`.
struct Pki {
    directory: Folder,
    root: Ca,
    intermediate: Ca,
}

impl Pki {
    /// Only the certificate named `expiring` has the short lifetime.
    fn new(expiring: &str) -> Self {
        let build = |name, serial| {
            build_parameters(name, serial, if name == expiring { SHORT_LIFETIME } else { LONG_LIFETIME })
        };
        let [root_key, intermediate_key, key] = [(); 3].map(|()| KeyPair::generate().unwrap());
        let root = Ca::self_signed(build(ROOT, 1), root_key).unwrap();
        let intermediate =
            Ca::signed_by(build(INTERMEDIATE, INTERMEDIATE_SERIAL), intermediate_key, &root).unwrap();
        let (directory, leaf) =
            (Folder::new(), build(LEAF, LEAF_SERIAL).signed_by(&key, &intermediate).unwrap());
        directory.write("root.pem", root.pem());
        directory.write("chain.pem", leaf.pem() + &intermediate.pem());
        directory.write("chain.key", key.serialize_pem());
        let pki = Self { directory, root, intermediate };
        pki.write_crls(99, 99);
        pki
    }

    fn write_crls(&self, root_entry: u64, intermediate_entry: u64) {
        let lists = build_crl(&self.root, root_entry) + &build_crl(&self.intermediate, intermediate_entry);
        self.directory.write_atomically("crl.pem", lists);
    }

    fn reissue_root(&self, lifetime: i64) -> String {
        build_parameters(ROOT, 10, lifetime).self_signed(self.root.key()).unwrap().pem()
    }

    fn advance_clock(&self) {
        self.directory.set_clock_offset(SHORT_LIFETIME + 60);
    }

    fn read_identity(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let chain = CertificateDer::pem_file_iter(self.directory.path("chain.pem")).unwrap();
        (
            chain.map(Result::unwrap).collect(),
            PrivateKeyDer::from_pem_file(self.directory.path("chain.key")).unwrap(),
        )
    }

    fn start_port(&self) -> Zipwire {
        Zipwire::start_shimmed(&self.directory, &port("main", CLIENT_AUTH, Broker::new().echo(), ""))
    }

    /// Its connections share a session cache.
    fn build_client(&self, version: &'static SupportedProtocolVersion) -> Arc<ClientConfig> {
        let (mut roots, (chain, key)) = (RootCertStore::empty(), self.read_identity());
        roots.add(CertificateDer::from_pem_file(self.directory.path("certs/ca.pem")).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        builder.with_client_auth_cert(chain, key).unwrap().into()
    }

    /// Gives a port in front of a TLS echo broker, and the kind of each handshake that the broker completes.
    fn start_tls_broker(
        &self,
        version: &'static SupportedProtocolVersion,
    ) -> (String, mpsc::Receiver<HandshakeKind>) {
        let ((chain, key), broker, (sender, kinds)) = (self.read_identity(), Broker::new(), mpsc::channel());
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth();
        let (config, address) = (Arc::new(builder.with_single_cert(chain, key).unwrap()), broker.address);
        thread::spawn(move || {
            for socket in broker.listener.incoming().map_while(Result::ok) {
                let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                let (sender, mut buffer) = (sender.clone(), [0; 64]);
                thread::spawn(move || {
                    while let Ok(length @ 1..) = stream.read(&mut buffer) {
                        let _ = sender.send(stream.conn.handshake_kind().unwrap());
                        stream.send(&buffer[..length]);
                    }
                });
            }
        });
        (port("main", PLAIN, address, "tls.ca = 'root.pem'"), kinds)
    }

    /// Gives the hub and the site. The one that verifies `chain.pem` runs in `self.directory`.
    fn start_tunnel(&self, is_verified_by_hub: bool) -> (Zipwire, Zipwire) {
        let peer_directory = Folder::new();
        let own = if is_verified_by_hub { "certs/client" } else { "certs/server" };
        for extension in ["pem", "key"] {
            peer_directory
                .write(&format!("{own}.{extension}"), self.directory.read(&format!("chain.{extension}")));
        }
        let mut config = listening("") + &offering("main", "sites", "", Broker::new().echo());
        if is_verified_by_hub {
            config = config.replace("'certs/ca.pem'", "'root.pem', client_crl = 'crl.pem'");
        }
        let hub = Zipwire::start_shimmed(
            if is_verified_by_hub { &self.directory } else { &peer_directory },
            &config,
        );
        let mut config = dialling(hub.tunnel_address(), "") + &using("main", "hq", "timeouts.connect = '2s'");
        if !is_verified_by_hub {
            config = config.replace("certs/ca.pem", "root.pem");
        }
        let site = Zipwire::start_shimmed(
            if is_verified_by_hub { &peer_directory } else { &self.directory },
            &config,
        );
        site.logged(&["tunnel up"]);
        (hub, site)
    }
}

fn connect_tls(zipwire: &Zipwire, config: &Arc<ClientConfig>) -> Tls {
    StreamOwned::new(
        ClientConnection::new(config.clone(), LEAF.try_into().unwrap()).unwrap(),
        zipwire.connect(),
    )
}

fn can_echo(stream: &mut (impl Read + Write)) -> bool {
    stream.write_all(b"x").and_then(|()| stream.flush()).and_then(|()| stream.read_exact(&mut [0])).is_ok()
}

fn open_stream(zipwire: &Zipwire) -> TcpStream {
    let mut stream = zipwire.connect();
    stream.echoes("x");
    stream
}

/// What the log says when the certificate named `expired` has expired.
fn get_cause(expired: &str) -> &'static [&'static str] {
    if expired == ROOT {
        &["the peer's CA certificate", "CN=root", "expired on"]
    } else {
        &["certificate expired"]
    }
}

#[test]
fn a_port_refuses_a_client_whose_issuer_expires_even_with_a_session() {
    for (expiring, version) in
        [(ROOT, &TLS12), (ROOT, &TLS13), (INTERMEDIATE, &TLS12), (INTERMEDIATE, &TLS13)]
    {
        let pki = Pki::new(expiring);
        let (zipwire, config) = (pki.start_port(), pki.build_client(version));
        connect_tls(&zipwire, &config).echoes("x");
        let mut open = connect_tls(&zipwire, &config);
        open.echoes("x");
        assert_eq!(open.conn.handshake_kind(), Some(HandshakeKind::Resumed));
        pki.advance_clock();
        assert!(!can_echo(&mut connect_tls(&zipwire, &config)));
        assert_contains(&zipwire.logged(&["reason=tls"]), get_cause(expiring));
        open.echoes("x");
    }
}

#[test]
fn a_port_refuses_a_broker_whose_chain_expires_even_with_a_session() {
    for expiring in [ROOT, INTERMEDIATE, LEAF] {
        for version in [&TLS12, &TLS13] {
            let pki = Pki::new(expiring);
            let (config, kinds) = pki.start_tls_broker(version);
            let zipwire = Zipwire::start_shimmed(&pki.directory, &config);
            let [mut open, _] = [(); 2].map(|()| open_stream(&zipwire));
            assert_eq!(kinds.try_iter().last(), Some(HandshakeKind::Resumed));
            pki.advance_clock();
            assert_refused(zipwire.address("main"));
            assert_contains(&zipwire.logged(&["closed", "leg=broker"]), get_cause(expiring));
            open.echoes("x");
        }
    }
}

#[test]
fn an_expired_system_root_is_not_trusted() {
    let pki = Pki::new(ROOT);
    pki.directory
        .write("config.toml", pki.start_tls_broker(&TLS13).0.replace("tls.ca = 'root.pem'", "tls = true"));
    let mut command = pki.directory.build_shimmed_command("run");
    command.env("SSL_CERT_FILE", "root.pem").env_remove("SSL_CERT_DIR");
    let zipwire = Zipwire::spawn(&pki.directory, command);
    open_stream(&zipwire);
    pki.advance_clock();
    assert_refused(zipwire.address("main"));
    zipwire.logged(get_cause(ROOT));
}

#[test]
fn a_tunnel_whose_peers_issuer_expires_keeps_its_streams_and_opens_no_more() {
    for (expiring, is_verified_by_hub) in
        [(ROOT, true), (ROOT, false), (INTERMEDIATE, true), (INTERMEDIATE, false)]
    {
        let pki = Pki::new(expiring);
        let (hub, site) = pki.start_tunnel(is_verified_by_hub);
        let mut open = open_stream(&site);
        pki.advance_clock();
        if is_verified_by_hub { &hub } else { &site }.logged(get_cause(expiring));
        assert_refused(site.address("main"));
        open.echoes("x");
    }
}

#[test]
fn a_ca_that_is_out_of_date_at_start_fails_check_and_is_not_trusted_until_it_is_renewed() {
    let pki = Pki::new("");
    let mut early = build_parameters(ROOT, 11, 2 * LONG_LIFETIME);
    early.not_before = build_parameters(ROOT, 11, LONG_LIFETIME).not_after;
    let early = early.self_signed(pki.root.key()).unwrap().pem();
    let client_port = port("main", CLIENT_AUTH, Broker::new().echo(), "");
    for (root, cause) in [(pki.reissue_root(EXPIRED), "expired on"), (early, "is not valid until")] {
        pki.directory.write("root.pem", &root);
        let broker_port = pki.start_tls_broker(&TLS13).0;
        let address = closed_port().1;
        let tunnels = [
            listening("") + &offering("main", "sites", "", address),
            dialling(address, "") + &using("main", "hq", ""),
        ]
        .map(|config| config.replace("certs/ca.pem", "root.pem"));
        for config in [&client_port, &broker_port].into_iter().chain(&tunnels) {
            pki.directory.write("config.toml", config);
            pki.directory.run("check", b"").failed(1, &["root.pem", "CN=root", cause]);
        }
        let zipwire =
            Zipwire::start(&pki.directory, &(broker_port.replace("'main'", "'brokers'") + &client_port));
        zipwire.logged(&["WARN", "out of date", "root.pem", cause]);
        assert_refused(zipwire.address("brokers"));
        assert!(!can_echo(&mut connect_tls(&zipwire, &pki.build_client(&TLS13))));
        for name in ["\"main\"", "\"brokers\""] {
            zipwire.logged(&["closed", name, "the peer's CA certificate", cause]);
        }

        pki.directory.write_atomically("root.pem", root + &pki.root.pem());
        zipwire.logged_times(2, &["reloaded certificates"]);
        connect(zipwire.address("brokers")).echoes("x");
        connect_tls(&zipwire, &pki.build_client(&TLS13)).echoes("x");
        let check = pki.directory.run("check", b"");
        assert_eq!((check.code, check.stderr.as_str()), (0, ""));
    }
}

#[test]
fn a_renewed_ca_works_beside_its_expiring_copy_and_sessions_resume_again() {
    for is_renewed_first in [false, true] {
        let pki = Pki::new(ROOT);
        let mut roots = [pki.root.pem(), pki.reissue_root(LONG_LIFETIME)];
        roots.rotate_left(is_renewed_first.into());
        pki.directory.write("root.pem", roots.concat());
        let (zipwire, config) = (pki.start_port(), pki.build_client(&TLS13));
        connect_tls(&zipwire, &config).echoes("x");
        let (_hub, site) = pki.start_tunnel(is_renewed_first);
        pki.advance_clock();
        eventually("a resumed session", || {
            let mut client = connect_tls(&zipwire, &config);
            client.echoes("x");
            (client.conn.handshake_kind() == Some(HandshakeKind::Resumed)).then_some(())
        });
        open_stream(&site);
    }
}

#[test]
fn another_valid_ca_does_not_make_an_expired_one_trusted() {
    for (other_name, has_warning) in [("other", true), (ROOT, false)] {
        let pki = Pki::new("");
        let other = build_parameters(other_name, 1, LONG_LIFETIME).self_signed(&KeyPair::generate().unwrap());
        pki.directory.write("root.pem", other.unwrap().pem() + &pki.reissue_root(EXPIRED));
        let zipwire = pki.start_port();
        assert!(!can_echo(&mut connect_tls(&zipwire, &pki.build_client(&TLS13))));
        zipwire.logged(get_cause(ROOT));
        let check = pki.directory.run("check", b"");
        assert_eq!((check.code, check.stderr.contains("\"CN=root\" expired on")), (0, has_warning));
    }
}

#[test]
fn an_expired_ca_never_replaces_a_valid_one() {
    let pki = Pki::new("");
    let zipwire = pki.start_port();
    pki.directory.write_atomically("root.pem", pki.reissue_root(EXPIRED));
    zipwire.logged(&["kept the old certificates", "CN=root", "expired on"]);
    let config = String::from_utf8(pki.directory.read("config.toml")).unwrap();
    assert_contains(&zipwire.reload(&config), &["reload failed", "CN=root", "expired on"]);
    connect_tls(&zipwire, &pki.build_client(&TLS13)).echoes("x");
}

#[test]
fn revocation_resets_open_connections_whatever_else_is_wrong_with_the_chain() {
    let (leaf_entries, intermediate_entries) = ((99, LEAF_SERIAL), (INTERMEDIATE_SERIAL, 99));
    let cases = [LEAF, INTERMEDIATE, ROOT, "unlisted"].map(|fault| (fault, leaf_entries));
    for (fault, (root_entry, intermediate_entry)) in cases.into_iter().chain([(LEAF, intermediate_entries)]) {
        let pki = Pki::new(fault);
        let zipwire = pki.start_port();
        let (hub, site) = pki.start_tunnel(true);
        let (mut client, mut stream) = (connect_tls(&zipwire, &pki.build_client(&TLS13)), open_stream(&site));
        client.echoes("x");
        pki.advance_clock();
        if fault == "unlisted" {
            pki.directory.write_atomically("root.pem", pki.directory.read("certs/ca.pem"));
        }
        hub.logged(&["refused"]);
        client.echoes("x");
        stream.echoes("x");

        pki.write_crls(root_entry, intermediate_entry);
        assert_eq!((client.until_reset(), stream.until_reset()), (vec![], vec![]), "{fault}");
        for process in [&zipwire, &site] {
            process.logged(&["closed", "reason=denied", "has been revoked"]);
        }
    }
}
