//! SMF framing, and the login negotiation on a TLS port.

use std::io::Write;
use std::net::TcpStream;

use crate::support::smf::*;
use crate::support::*;

const DOWNGRADABLE: &str =
    "tls = { cert = 'certs/server.pem', key = 'certs/server.key', allow_downgrade = true }";

/// The broker sees an ordinary login, and answers with a message right behind its response.
fn log_in(zipwire: &Zipwire, broker: &Broker, request: Option<u8>) -> (Tls, TcpStream) {
    let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
    login(request).iter().for_each(|&byte| client.send([byte]));
    server.expect(login(None));
    server.send([response(200, false), message("early")].concat());
    client.expect(response(200, request.is_some()));
    (client, server)
}

fn converse(mut client: impl Peer, mut server: TcpStream) {
    client.expect(message("early"));
    client.send(message(orders(1, 3000)));
    server.expect(message(orders(1, 3000)));
    drop(server);
    assert_eq!(client.until_end(), b"");
}

/// Sends close_notify, and reads the one record that answers it.
fn leave_tls(mut client: Tls) -> TcpStream {
    client.conn.send_close_notify();
    client.flush().unwrap();
    let header = client.sock.receive(5);
    let record = [&header[..], &client.sock.receive(header[4].into())].concat();
    client.conn.read_tls(&mut &record[..]).unwrap();
    assert!(client.conn.process_new_packets().unwrap().peer_has_closed());
    client.sock
}

#[test]
fn all_four_modes_of_the_tls_port_switch_at_the_last_byte_of_the_response() {
    let (zipwire, broker) = Zipwire::with_broker(DOWNGRADABLE);
    let (client, server) = log_in(&zipwire, &broker, None);
    converse(client, server);
    let (client, server) = log_in(&zipwire, &broker, Some(COMPRESS));
    converse(Deflating::new(client), server);
    let (client, server) = log_in(&zipwire, &broker, Some(DOWNGRADE));
    converse(leave_tls(client), server);
    let (client, server) = log_in(&zipwire, &broker, Some(DOWNGRADE_AND_COMPRESS));
    converse(Deflating::new(leave_tls(client)), server);
}

#[test]
fn clear_bytes_right_behind_a_close_notify_survive_the_downgrade() {
    let (zipwire, broker) = Zipwire::with_broker(DOWNGRADABLE);
    let (mut client, mut server) = log_in(&zipwire, &broker, Some(DOWNGRADE));
    let mut bytes = Vec::new();
    client.conn.send_close_notify();
    client.conn.write_tls(&mut bytes).unwrap();
    client.sock.send([bytes, message("eager")].concat());
    server.expect(message("eager"));
}

#[test]
fn a_request_that_the_port_does_not_allow_gets_a_403_and_never_reaches_the_broker() {
    let cases = [
        ("", DOWNGRADE, "allow_downgrade"),
        ("", DOWNGRADE_AND_COMPRESS, "allow_downgrade"),
        ("compression = 'none'", COMPRESS, "not enabled"),
        ("compression = 'zstd'\nprotocol = 'smf'", COMPRESS, "not deflate"),
    ];
    for (keys, request, cause) in cases {
        let (zipwire, broker) = Zipwire::with_broker(&format!("{TLS}{keys}"));
        let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
        client.send(login(Some(request)));
        let refusal = client.until_end();
        assert_eq!(refusal[14..18], 403u32.to_be_bytes());
        assert_contains(&String::from_utf8_lossy(&refusal), &[cause]);
        assert_eq!(server.until_reset(), b"");
        zipwire.logged(&["reason=negotiation", cause]);
        assert!(zipwire.lines(&["hunter2"]).is_empty());
    }
}

#[test]
fn a_refused_login_arrives_unchanged_and_with_no_final_block() {
    let (zipwire, broker) = Zipwire::with_broker(TLS);
    let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
    client.send(login(Some(COMPRESS)));
    server.expect(login(None));
    server.send(response(401, false));
    drop(server);
    assert_eq!(client.until_end(), response(401, false));

    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
    client.send(login(None));
    server.expect(login(None));
    server.send(response(401, false));
    drop(server);
    assert_eq!(client.until_end(), response(401, false));
    assert!(!client.saw_final_block);
}

#[test]
fn towards_a_tls_broker_we_play_the_client() {
    let (far, broker) = Zipwire::with_broker(TLS);
    let broker_keys = "compression = 'deflate'\ntls = { ca = 'certs/ca.pem' }";
    let near = Zipwire::start(
        &far.folder,
        &port("main", "protocol = 'smf'\ncompression = 'none'", far.address("main"), broker_keys),
    );
    let (mut client, mut server) = (near.connect(), broker.accept());
    client.send(login(None));
    server.expect(login(None));
    server.send([response(200, false), message("early")].concat());
    client.expect(response(200, true));
    converse(client, server);
    assert!(field(&near.logged(&["reason=orderly"]), "to_broker") < orders(1, 3000).len() / 4);
}

#[test]
fn bad_headers_large_messages_and_cut_messages_end_with_their_reason() {
    let (zipwire, broker) = Zipwire::with_broker("max_message = '1KiB'");
    let cases: [(&[u8], &[u8], &str); 4] = [
        (b"\x05\x8d\0\x01\0\0\0\x0c\0\0\0\x0c", b"", "reason=framing"),
        (b"\x03\x8d\0\x01\0\0\0\x0b\0\0\0\x0c", b"", "reason=framing"),
        (&message([0; 1013])[..12], b"", "reason=max_message"),
        (&message("cut")[..13], &message("cut")[..13], "inside a message"),
    ];
    for (bytes, passed, reason) in cases {
        let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
        let (good, peer) =
            ([login(None), message([0; 1012])].concat(), client.inner.local_addr().unwrap().to_string());
        client.send([&good, bytes].concat());
        let _ = client.inner.shutdown(std::net::Shutdown::Write);
        assert_eq!(server.until_reset(), [&good, passed].concat());
        zipwire.logged(&[&peer, reason, "leg=client"]);
    }
}

#[test]
fn a_login_that_is_huge_or_never_finished_is_refused() {
    let (zipwire, broker) = Zipwire::with_broker(&format!("{TLS}timeouts = {{ first_message = '2s' }}"));
    let cases: [(&[u8], &str); 3] = [
        (b"\x03\x8c\0\x01\0\0\0\x0c\0\x01\0\x01", "64 KiB"),
        (&login(None)[..20], "reason=timeout"),
        (b"\x03", "reason=timeout"),
    ];
    for (bytes, cause) in cases {
        let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
        let peer = client.sock.local_addr().unwrap().to_string();
        client.send(bytes);
        assert_eq!(server.until_reset(), b"");
        zipwire.logged(&[&peer, cause]);
    }
}

#[test]
fn a_second_login_after_a_refusal_is_negotiated_too() {
    let (zipwire, broker) = Zipwire::with_broker(TLS);
    let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
    for code in [401, 200] {
        client.send(login(Some(COMPRESS)));
        server.expect(login(None));
        server.send(response(code, false));
        client.expect(response(code, code == 200));
    }
    server.send(message("early"));
    converse(Deflating::new(client), server);
}

#[test]
fn a_broker_that_leaves_before_the_login_is_not_taken_for_a_bad_client() {
    for (protocol, words) in [("smf", response(503, false)), ("auto", vec![])] {
        let (zipwire, broker) = Zipwire::with_broker(&format!("{TLS}protocol = '{protocol}'"));
        let (mut client, mut server) = (zipwire.connect_tls(), broker.accept());
        server.send(&words);
        half_close(&server);
        if words.is_empty() {
            assert_eq!(client.until_end(), b"");
        }
        client.send(login(Some(COMPRESS)));
        server.expect(login(None));
        assert_eq!(client.until_end(), words);
        drop(client);
        assert_contains(&zipwire.logged(&["closed"]), &["reason=orderly"]);
    }
}
