//! SIGHUP, and certificates that change by themselves.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rcgen::*;
use rustls::version::TLS13;

use crate::support::*;

const PLAIN: &str = "compression = 'none'\n";

#[test]
fn ports_are_added_changed_and_removed_while_connections_carry_on() {
    let broker = Broker::new().echo();
    let config = |ports: &[(&str, &str)]| {
        ADMIN.to_owned() + &ports.iter().map(|(name, keys)| port(name, keys, broker, "")).collect::<String>()
    };
    let zipwire = Zipwire::start(&Folder::new(), &config(&[("main", PLAIN), ("old", PLAIN)]));
    let mut open = [zipwire.connect(), connect(zipwire.address("old"))];
    open.iter_mut().for_each(|client| client.echoes("before"));
    zipwire.reload(&config(&[("main", ""), ("new", PLAIN)]));
    open.iter_mut().for_each(|client| client.echoes("after"));
    Deflating::new(zipwire.connect()).echoes("changed");
    connect(zipwire.address("new")).echoes("added");
    assert!(TcpStream::connect(zipwire.address("old")).is_err());

    let (_taken, taken) = closed_port();
    let unbindable = config(&[("main", PLAIN)])
        + &port("extra", "", broker, "").replace("127.0.0.1:0", &taken.to_string());
    for (bad, cause) in [("[[port]]\nlisten = 1", "config.toml:2"), (&unbindable, "in use")] {
        assert_contains(&zipwire.reload(bad), &["failed", cause]);
        Deflating::new(zipwire.connect()).echoes("unchanged");
    }
    zipwire.shows(r#"zipwire_reloads_total{result="ok"} 1"#);
    zipwire.shows(r#"zipwire_reloads_total{result="failed"} 2"#);
}

#[test]
fn no_connect_is_refused_during_reloads() {
    let config = port("main", PLAIN, Broker::new().echo(), "");
    let (zipwire, done) = (Zipwire::start(&Folder::new(), &config), AtomicBool::new(false));
    let address = zipwire.address("main");
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..5000).take_while(|_| !done.load(Relaxed)).for_each(|_| connect(address).echoes("hello"))
        });
        (0..30).for_each(|_| assert_contains(&zipwire.reload(&config), &["reloaded"]));
        done.store(true, Relaxed);
    });
}

#[test]
fn a_listener_can_be_replaced_on_its_own_port_number() {
    let config = port("main", PLAIN, Broker::new().echo(), "");
    let zipwire = Zipwire::start(&Folder::new(), &config);
    let address = zipwire.address("main");
    assert_contains(&zipwire.reload(&config.replace("127.0.0.1:0", &address.to_string())), &["reloaded"]);
    connect(address).echoes("hello");
}

#[test]
fn a_new_allow_list_ends_the_connections_that_it_rejects() {
    let broker = Broker::new().echo();
    let config = |allow: &str| {
        port("main", &format!("{PLAIN}proxy_protocol = '127.0.0.1'\nallow = [{allow}]"), broker, "")
    };
    let zipwire = Zipwire::start(&Folder::new(), &config("'192.0.2.0/24'"));
    let [mut kept, mut ended] = [1, 2].map(|host| {
        let mut client = zipwire.connect();
        client.send(format!("PROXY TCP4 192.0.2.{host} 192.0.2.9 1 2\r\n"));
        client.echoes("hello");
        client
    });
    zipwire.reload(&config("'192.0.2.1'"));
    assert_eq!(ended.until_reset(), b"");
    kept.echoes("hello");
}

#[test]
fn certificates_follow_a_swapped_symlink_and_a_mismatched_pair_is_never_served() {
    let folder = Folder::new();
    folder.run("cert --dir next", b"").succeeded();
    symlink("certs", folder.path("live")).unwrap();
    let zipwire = Zipwire::start(
        &folder,
        &port("main", &format!("{PLAIN}{}", TLS.replace("certs/", "live/")), Broker::new().echo(), ""),
    );
    let mut open = zipwire.connect_tls();

    fs::copy(folder.path("next/server.pem"), folder.path("certs/server.pem")).unwrap();
    zipwire.logged(&["kept the old certificates", "does not match"]);
    zipwire.connect_tls().echoes("old");

    symlink("next", folder.path("swap")).unwrap();
    fs::rename(folder.path("swap"), folder.path("live")).unwrap();
    zipwire.logged(&["reloaded certificates"]);
    fs::copy(folder.path("next/ca.pem"), folder.path("certs/ca.pem")).unwrap();
    zipwire.connect_tls().echoes("new");
    open.echoes("still open");
}

#[test]
fn a_new_crl_ends_and_refuses_only_the_revoked_client() {
    let folder = Folder::new();
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    folder.write("clients.pem", ca.pem());
    for serial in [1, 2] {
        let (mut client, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        client.serial_number = Some(SerialNumber::from(serial));
        folder.write(&format!("{serial}.pem"), client.signed_by(&key, &ca).unwrap().pem());
        folder.write(&format!("{serial}.key"), key.serialize_pem());
    }
    let revoke = |serial: u64| folder.write("crl.pem", build_crl(&ca, serial));
    revoke(99);
    let keys = TLS.replace(" }", ", client_ca = 'clients.pem', client_crl = 'crl.pem' }") + PLAIN;
    let zipwire = Zipwire::start(&folder, &port("main", &keys, Broker::new().echo(), ""));
    let client = |name| tls_client(&folder, zipwire.connect(), &TLS13, Some(name));
    let [mut kept, mut revoked] = ["1", "2"].map(client);
    kept.echoes("hello");
    revoked.echoes("hello");
    revoke(2);
    assert_eq!(revoked.until_reset(), b"");
    zipwire.logged(&["reason=denied", "revoked"]);
    assert!(client("2").read(&mut [0]).is_err());
    kept.echoes("hello");
}

#[test]
fn a_connected_kafka_client_learns_of_a_port_that_is_added() {
    let broker = Broker::new();
    let door = |name: &str, real: &str| {
        let keys =
            format!("{PLAIN}protocol = 'kafka'\nkafka = {{ stands_for = '{real}:1', advertise = 'ours:2' }}");
        port(name, &keys, broker.address, "")
    };
    let zipwire = Zipwire::start(&Folder::new(), &door("main", "aaaa"));
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    let mut metadata = |seen: &[u8]| {
        client.send(b"\0\0\0\x0e\0\x03\0\0\0\0\0\x07\0\0\0\0\0\0");
        server.receive(18);
        server.send(b"\0\0\0\x1a\0\0\0\x07\0\0\0\x01\0\0\0\x05\0\x04bbbb\0\0\0\x01\0\0\0\0");
        client.expect(seen);
    };
    metadata(b"\0\0\0\x0c\0\0\0\x07\0\0\0\0\0\0\0\0");
    zipwire.logged(&["has no port", "kafka.stands_for = 'bbbb:1'"]);
    zipwire.reload(&(door("main", "aaaa") + &door("second", "bbbb")));
    metadata(b"\0\0\0\x1a\0\0\0\x07\0\0\0\x01\0\0\0\x05\0\x04ours\0\0\0\x02\0\0\0\0");
}
