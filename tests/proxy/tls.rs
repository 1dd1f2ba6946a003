//! TLS on either leg.

use std::io::{Read, Write};

use rustls::version::{TLS12, TLS13};
use zipwire::tls::provider;

use crate::support::*;

const MUTUAL: &str =
    "tls = { cert = 'certs/server.pem', key = 'certs/server.key', client_ca = 'certs/ca.pem' }";

#[test]
fn both_versions_carry_deflate_from_the_first_byte_and_half_close() {
    let (zipwire, broker) = Zipwire::with_broker(TLS);
    for version in [&TLS12, &TLS13] {
        let mut client = Deflating::new(tls_client(&zipwire.folder, zipwire.connect(), version, None));
        let mut server = broker.accept();
        client.send(noise(1, 200_000));
        client.inner.conn.send_close_notify();
        client.inner.flush().unwrap();
        assert_same(&server.until_end(), &noise(1, 200_000));
        server.send("reply");
        drop(server);
        assert_eq!(client.until_end(), b"reply");
        assert!(client.saw_final_block);
    }
}

#[test]
fn tls_12_prefers_the_cipher_that_does_not_wear_out() {
    let (zipwire, _broker) = Zipwire::with_broker(TLS);
    let client = tls_client(&zipwire.folder, zipwire.connect(), &TLS12, None);
    assert_contains(&format!("{:?}", client.conn.negotiated_cipher_suite().unwrap()), &["CHACHA20"]);
}

#[test]
fn a_close_with_no_close_notify_is_orderly_only_between_records() {
    let (zipwire, broker) = Zipwire::with_broker(TLS);
    for (withheld, flipped) in [(0, 0), (3, 0), (0, 1)] {
        let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
        let mut records = Vec::new();
        for text in ["one", "two"] {
            client.conn.writer().write_all(&deflated(text)).unwrap();
            client.conn.write_tls(&mut records).unwrap();
        }
        *records.last_mut().unwrap() ^= flipped;
        client.sock.send(&records[..records.len() - withheld]);
        let _ = client.sock.shutdown(std::net::Shutdown::Write);
        if (withheld, flipped) == (0, 0) {
            assert_eq!(server.until_end(), b"onetwo");
        } else {
            assert_eq!(server.until_reset(), b"one");
        }
    }
}

#[test]
fn client_certificates_are_required_and_verified() {
    let zipwire = Zipwire::start(&Folder::new(), &port("main", MUTUAL, Broker::new().echo(), ""));
    zipwire.folder.run("cert --dir stranger", b"").succeeded();
    let client = |identity| tls_client(&zipwire.folder, zipwire.connect(), &TLS13, identity);
    Deflating::new(client(Some("certs/client"))).echoes("hello");
    for (identity, cause) in [(None, "no certificates"), (Some("stranger/client"), "client_ca")] {
        assert!(client(identity).read(&mut [0]).is_err());
        zipwire.logged(&["reason=tls", "leg=client", cause]);
    }
}

#[test]
fn the_broker_leg_verifies_the_issuer_and_the_name() {
    let far = Zipwire::start(
        &Folder::new(),
        &port("main", &format!("{MUTUAL}\ncompression = 'none'"), Broker::new().echo(), ""),
    );
    far.folder.run("cert --dir stranger", b"").succeeded();
    let near = |name: &str, keys: &str| {
        port(
            name,
            "compression = 'none'",
            far.address("main"),
            &format!("tls = {{ cert = 'certs/client.pem', key = 'certs/client.key', {keys} }}"),
        )
    };
    let ports = [
        near("main", "ca = 'certs/ca.pem'"),
        near("issuer", "ca = 'stranger/ca.pem'"),
        near("name", "ca = 'certs/ca.pem', server_name = 'other.example'"),
    ];
    let near = Zipwire::start(&far.folder, &ports.concat());
    near.connect().echoes("hello");
    for (name, remedy) in [("issuer", "set `ca`"), ("name", "set `server_name`")] {
        assert_refused(near.address(name));
        near.logged(&[name, "reason=tls", "leg=broker", remedy]);
    }
}

#[test]
fn a_broker_that_hangs_up_on_the_hello_is_a_tls_failure() {
    let broker = Broker::new();
    let config = port("main", "", broker.address, "tls.ca = 'certs/ca.pem'");
    let zipwire = Zipwire::start(&Folder::new(), &config);
    for resets in [true, false] {
        let (mut client, mut server) = (zipwire.connect(), broker.accept());
        let peer = client.local_addr().unwrap().to_string();
        server.expect([0x16]);
        if resets {
            reset(server)
        } else {
            half_close(&server)
        }
        assert_eq!(client.until_reset(), b"");
        zipwire.logged(&[&peer, "reason=tls", "leg=broker", "serves TLS"]);
    }
}

#[test]
fn a_client_without_tls_is_told_apart() {
    let (zipwire, _broker) = Zipwire::with_broker(TLS);
    for (bytes, appearance) in [
        (b"hello\n".to_vec(), "plain text"),
        (deflated("hello"), "deflate"),
        (smf::login(None), "uncompressed SMF"),
    ] {
        let mut client = zipwire.connect();
        client.send(bytes);
        assert_eq!(client.until_reset(), b"");
        zipwire.logged(&["reason=tls", &format!("looks like {appearance}"), "expects TLS"]);
    }
}

#[test]
fn peers_with_alpn_names_of_their_own_are_served_on_either_leg() {
    use rustls::pki_types::pem::PemObject;
    let (folder, broker) = (Folder::new(), Broker::new());
    let keys = format!("{TLS}compression = 'none'\nprotocol = 'raw'");
    let zipwire = Zipwire::start(&folder, &port("main", &keys, broker.address, "tls.ca = 'certs/ca.pem'"));
    let mut server = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![PemObject::from_pem_file(folder.path("certs/server.pem")).unwrap()],
            PemObject::from_pem_file(folder.path("certs/server.key")).unwrap(),
        )
        .unwrap();
    server.alpn_protocols = vec![b"mqtt".into()];
    let server = std::sync::Arc::new(server);
    let accept =
        || rustls::StreamOwned::new(rustls::ServerConnection::new(server.clone()).unwrap(), broker.accept());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(PemObject::from_pem_file(folder.path("certs/ca.pem")).unwrap()).unwrap();
    let client = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    for is_first in [true, false] {
        let name = "localhost".try_into().unwrap();
        let tls = rustls::ClientConnection::new_with_alpn(client.clone().into(), name, vec![b"mqtt".into()]);
        let mut client = rustls::StreamOwned::new(tls.unwrap(), zipwire.connect());
        client.send("hello");
        assert!(!is_first || accept().read(&mut [0]).is_err());
        accept().expect("hello");
    }
}
