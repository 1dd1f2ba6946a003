//! Certificates and CRLs as users really keep them.

use std::io::Read;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa,
    KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::version::TLS13;

use crate::support::*;

type Ca = CertifiedIssuer<'static, KeyPair>;

const OWN: &str = "compression = 'none'\ntls = { cert = 'own.pem', key = 'own.key' }";
const EXPIRED: i32 = 2021;
const LASTING: i32 = 2120;

fn parameters(name: &str, until: i32) -> CertificateParams {
    let mut parameters = CertificateParams::new([name.into()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_after = date_time_ymd(until, 1, 1);
    parameters
}

fn authority(name: &str, until: i32) -> CertificateParams {
    let mut parameters = parameters(name, until);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
}

fn key() -> KeyPair {
    KeyPair::generate().unwrap()
}

fn root(name: &str) -> Ca {
    Ca::self_signed(authority(name, LASTING), key()).unwrap()
}

/// A root that test clients trust, an intermediate, and the key of the server.
struct Pki {
    folder: Folder,
    root: Ca,
    middle: Ca,
    key: KeyPair,
}

impl Pki {
    fn new() -> Self {
        let (folder, root) = (Folder::new(), root("root"));
        let middle = Ca::signed_by(authority("middle", 2100), key(), &root).unwrap();
        let pki = Self { folder, root, middle, key: key() };
        pki.folder.write("certs/ca.pem", pki.root.pem());
        pki.folder.write("own.key", pki.key.serialize_pem());
        pki.install(&[pki.leaf(LASTING), pki.middle.pem()]);
        pki
    }

    fn sign(&self, parameters: &CertificateParams) -> String {
        parameters.signed_by(&self.key, &self.middle).unwrap().pem()
    }

    fn leaf(&self, until: i32) -> String {
        self.sign(&parameters("localhost", until))
    }

    fn expired_middle(&self) -> String {
        authority("middle", EXPIRED).signed_by(self.middle.key(), &self.root).unwrap().pem()
    }

    fn install(&self, parts: &[String]) {
        self.folder.write("next.pem", parts.concat());
        std::fs::rename(self.folder.path("next.pem"), self.folder.path("own.pem")).unwrap();
    }

    fn check(&self, keys: &str) -> Outcome {
        self.folder.write("config.toml", port("main", keys, "127.0.0.1:1", ""));
        self.folder.run("check", b"")
    }

    fn serve(&self) -> (Zipwire, String) {
        let config = format!("{ADMIN}{}", port("main", OWN, Broker::new().echo(), ""));
        (Zipwire::start(&self.folder, &config), config)
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

#[test]
fn joined_files_lose_no_certificate() {
    let pki = Pki::new();
    let (leaf, middle, key) = (pki.leaf(LASTING), pki.middle.pem(), pki.key.serialize_pem());
    for text in [
        format!("{}{}{key}", leaf.trim(), middle.trim()),
        format!("{}{}{middle}", key.trim(), leaf.trim()),
        format!("\u{feff}{leaf}\u{feff}{middle}\u{feff}{key}").replace('\n', "\r\n"),
        format!("{leaf}  {}\n{key}", middle.replace('\n', "\n  ")),
        format!("{leaf}{middle}{key}").replace('\n', " "),
        format!("Bag Attributes\n{leaf}# {}\nsubject=middle\n{middle}{key}", leaf.replace('\n', "\n# ")),
    ] {
        pki.folder.write("own.pem", &text);
        pki.folder.write("own.key", &text);
        let (zipwire, _) = pki.serve();
        let mut client = zipwire.connect_tls();
        client.echoes("hello");
        assert_eq!(client.conn.peer_certificates().unwrap().len(), 2);
    }
}

#[test]
fn a_file_that_cannot_be_read_whole_is_refused() {
    let pki = Pki::new();
    let (leaf, middle) = (pki.leaf(LASTING), pki.middle.pem());
    let without_line = |number| {
        let lines = middle.split_inclusive('\n').enumerate().filter(|(index, _)| *index != number);
        lines.map(|(_, line)| line).collect::<String>().into_bytes()
    };
    for (rest, cause) in [
        (middle[..200].into(), "section 2 has no END line"),
        ([&middle[..200], "\n", &middle].concat().into(), "section 2 has no END line"),
        (without_line(0), "section 2 has no BEGIN line"),
        (without_line(3), "certificate 2 is damaged"),
        (middle.replacen("MII", "M?I", 1).into(), "section 2 is damaged"),
        (middle.replace("CERTIFICATE", "TRUSTED CERTIFICATE").into(), "not a plain CERTIFICATE"),
        (pki.middle.der().to_vec(), "DER"),
    ] {
        pki.folder.write("own.pem", [leaf.as_bytes(), &rest].concat());
        pki.check(OWN).failed(1, &["own.pem", cause]);
    }
}

#[test]
fn check_fails_only_for_an_expired_certificate_that_peers_need() {
    let pki = Pki::new();
    let (leaf, middle) = (pki.leaf(LASTING), pki.middle.pem());
    for (chain, name) in [
        ([pki.leaf(EXPIRED), middle.clone()], "CN=localhost"),
        ([leaf.clone(), pki.expired_middle()], "CN=middle"),
    ] {
        pki.install(&chain);
        for keys in [OWN, "broker.tls = { ca = 'certs/ca.pem', cert = 'own.pem', key = 'own.key' }"] {
            pki.folder.write(
                "config.toml",
                format!("[[port]]\nlisten = '127.0.0.1:0'\nbroker.address = '127.0.0.1:1'\n{keys}"),
            );
            pki.folder.run("check", b"").failed(1, &["own.pem", name, "expired on", "2021"]);
        }
    }
    let old_root = authority("root", EXPIRED).self_signed(pki.root.key()).unwrap().pem();
    let cross_signed = authority("root", EXPIRED).signed_by(pki.root.key(), &root("older")).unwrap().pem();
    for unneeded in [pki.expired_middle(), old_root, cross_signed.clone() + &pki.root.pem()] {
        pki.install(&[leaf.clone(), unneeded, middle.clone()]);
        pki.check(OWN).succeeded();
    }
    pki.install(&[leaf, middle, cross_signed]);
    pki.check(OWN).failed(1, &["CN=root", "remove it"]);
    let with_system_root = pki.folder.command("check").env("SSL_CERT_FILE", "certs/ca.pem").output();
    assert!(with_system_root.unwrap().status.success());
}

#[test]
fn an_expired_certificate_never_replaces_a_good_one() {
    let pki = Pki::new();
    let (zipwire, config) = pki.serve();
    for (chain, name) in [
        ([pki.leaf(EXPIRED), pki.middle.pem()], "CN=localhost"),
        ([pki.leaf(LASTING), pki.expired_middle()], "CN=middle"),
    ] {
        pki.install(&chain);
        zipwire.logged(&["kept the old certificates", name, "expired"]);
        assert_contains(&zipwire.reload(&config), &["reload failed", name, "expired"]);
        zipwire.connect_tls().echoes("hello");
    }
}

#[test]
fn an_expired_certificate_is_reported_but_stops_neither_a_start_nor_a_reload() {
    let pki = Pki::new();
    pki.install(&[pki.leaf(EXPIRED), pki.middle.pem()]);
    let (zipwire, config) = pki.serve();
    zipwire.logged(&["WARN", "own.pem", "expired"]);
    assert_contains(&zipwire.reload(&config), &["reloaded"]);
}

#[test]
fn a_certificate_that_comes_early_is_served_once_it_is_valid() {
    let pki = Pki::new();
    let (zipwire, _) = pki.serve();
    let mut early = parameters("localhost", LASTING);
    early.not_before = date_time_ymd(1970, 1, 1) + now() + Duration::from_secs(4);
    pki.install(&[pki.sign(&early), pki.middle.pem()]);
    zipwire.logged(&["reloaded certificates"]);
    assert!(now().as_secs() as i64 >= early.not_before.unix_timestamp());
    zipwire.connect_tls().echoes("hello");

    early.not_before = date_time_ymd(2119, 1, 1);
    pki.install(&[pki.sign(&early), pki.middle.pem()]);
    pki.check(OWN).failed(1, &["not valid until", "2119"]);
}

#[test]
fn a_resumed_session_does_not_outlast_the_clients_certificate() {
    let (pki, mut brief) = (Pki::new(), parameters("client", LASTING));
    brief.not_after = date_time_ymd(1970, 1, 1) + now() + Duration::from_secs(4);
    pki.folder.write("brief.pem", brief.signed_by(&pki.key, &pki.root).unwrap().pem());
    let keys = OWN.replace(" }", ", client_ca = 'certs/ca.pem' }");
    let far = Zipwire::start(&pki.folder, &port("main", &keys, Broker::new().echo(), ""));
    let tls = "tls = { ca = 'certs/ca.pem', cert = 'brief.pem', key = 'own.key', server_name = 'localhost' }";
    let near = Zipwire::start(&pki.folder, &port("main", "compression = 'none'", far.address("main"), tls));
    near.connect().echoes("hello");
    near.logged(&["WARN", "brief.pem", "expired"]);
    assert_refused(near.address("main"));
    far.logged(&["reason=tls", "expired"]);
}

#[test]
fn the_expiry_metric_is_of_the_first_in_the_chain_to_expire() {
    let metrics = Pki::new().serve().0.get("/metrics");
    let line = metrics.lines().find(|line| line.contains("certificate_expiry_seconds{")).unwrap();
    let left: i64 = line.rsplit_once(' ').unwrap().1.parse().unwrap();
    let expected = date_time_ymd(2100, 1, 1).unix_timestamp() - now().as_secs() as i64;
    assert!((left - expected).abs() < 3600, "{line}");
}

#[test]
fn the_newest_crl_of_each_issuer_applies_even_when_it_has_expired() {
    let (pki, issuers) = (Pki::new(), [root("one"), root("two")]);
    pki.folder.write("clients.pem", issuers[0].pem() + &issuers[1].pem());
    for (serial, issuer) in [(1, 0), (2, 0), (3, 1)] {
        let mut client = parameters("client", LASTING);
        client.serial_number = Some(serial.into());
        pki.folder
            .write(&format!("{serial}.pem"), client.signed_by(&pki.key, &issuers[issuer]).unwrap().pem());
        pki.folder.write(&format!("{serial}.key"), pki.key.serialize_pem());
    }
    let crl = |issuer: usize, number: u64, from, until, revoked: u64| {
        let revoked = RevokedCertParams {
            serial_number: revoked.into(),
            revocation_time: date_time_ymd(from, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(from, 1, 1),
            next_update: date_time_ymd(until, 1, 1),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&issuers[issuer]).unwrap().pem().unwrap()
    };
    let keys = OWN.replace(" }", ", client_ca = 'clients.pem', client_crl = 'crl.pem' }");
    let (old, other) = (crl(0, 1, 2019, 2020, 1), crl(1, 1, 2018, LASTING, 9));
    for (lists, is_expired) in [
        ([old.clone(), crl(0, 2, 2020, LASTING, 2)], false),
        ([crl(0, 2, 2019, LASTING, 2), old.clone()], false),
        ([old, crl(0, 2, 2020, EXPIRED, 2)], true),
    ] {
        pki.folder.write("crl.pem", lists.concat() + &other);
        let check = pki.check(&keys);
        assert_eq!((check.code, check.stderr.contains("\"CN=one\" expired")), (0, is_expired));
        let zipwire = Zipwire::start(&pki.folder, &port("main", &keys, Broker::new().echo(), ""));
        let client = |name| tls_client(&pki.folder, zipwire.connect(), &TLS13, Some(name));
        assert!(client("2").read(&mut [0]).is_err());
        client("1").echoes("hello");
        client("3").echoes("hello");
        if is_expired {
            zipwire.logged(&["WARN", "crl.pem", "CN=one", "expired"]);
        }
    }
}

#[test]
fn a_broker_with_only_a_common_name_is_explained_and_can_be_listed() {
    let pki = Pki::new();
    let mut nameless = parameters("localhost", LASTING);
    nameless.subject_alt_names.clear();
    let leaf = pki.sign(&nameless);
    pki.folder.write("listed.pem", &leaf);
    pki.folder.write("namesake.pem", nameless.signed_by(&key(), &pki.middle).unwrap().pem());
    pki.install(&[leaf, pki.middle.pem()]);
    let (far, _) = pki.serve();
    let ports = [("main", "listed"), ("issuer", "certs/ca"), ("namesake", "namesake")].map(|(name, ca)| {
        port(name, "compression = 'none'", far.address("main"), &format!("tls.ca = '{ca}.pem'"))
    });
    let near = Zipwire::start(&pki.folder, &ports.concat());
    near.connect().echoes("hello");
    assert_refused(near.address("namesake"));
    assert_refused(near.address("issuer"));
    near.logged(&["issuer", "no subjectAltName", "that very certificate in `ca`"]);
}
