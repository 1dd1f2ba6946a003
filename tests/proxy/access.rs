//! Who gets in, and how the broker is reached: `allow`, limits, PROXY headers and failover.

use std::process::Command;

use crate::support::*;

const PLAIN: &str = "compression = 'none'\n";
const V1: &str = "PROXY TCP4 192.0.2.7 192.0.2.1 4000 55003\r\n";
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\x0f\xa0\xd6\xdb";

#[test]
fn the_broker_learns_the_real_client_through_a_tls_pair_from_a_header_in_pieces() {
    let (folder, broker) = (Folder::new(), Broker::new());
    let listed = "proxy_protocol = ['127.0.0.0/8']\nallow = ['192.0.2.7']\nprotocol = 'raw'\n";
    let far = Zipwire::start(
        &folder,
        &port("main", &format!("{listed}{TLS}"), broker.address, "proxy_protocol = 'v1'"),
    );
    let link = "proxy_protocol = 'v2'\ncompression = 'deflate'\ntls.ca = 'certs/ca.pem'";
    let near = Zipwire::start(&folder, &port("main", &format!("{listed}{PLAIN}"), far.address("main"), link));
    for header in [V1.as_bytes(), V2] {
        let mut client = near.connect();
        for &byte in &header[..header.len() - 1] {
            client.send([byte]);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        client.send([&header[header.len() - 1..], b"hello"].concat());
        broker.accept().expect(format!("{V1}hello"));
    }
    for (bytes, reason) in [
        ("hello\r\n".to_owned(), "reason=proxy_header"),
        (format!("PROXY UNKNOWN{:93}\r\n", ""), "reason=proxy_header"),
        (V1.replace(".7", ".8"), "reason=denied"),
    ] {
        let mut client = near.connect();
        let peer = if reason == "reason=denied" {
            "192.0.2.8".into()
        } else {
            client.local_addr().unwrap().to_string()
        };
        client.send(bytes);
        assert_eq!(client.until_reset(), b"");
        near.logged(&[&peer, reason]);
    }
}

#[test]
fn a_header_from_an_unlisted_peer_is_only_data() {
    let broker = Broker::new();
    let keys = format!("{PLAIN}proxy_protocol = ['192.0.2.0/24']");
    let zipwire =
        Zipwire::start(&Folder::new(), &port("main", &keys, broker.address, "proxy_protocol = 'v1'"));
    let mut client = zipwire.connect();
    client.send(V1);
    let [from, to] = [client.local_addr(), client.peer_addr()].map(|address| address.unwrap().port());
    broker.accept().expect(format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {to}\r\n{V1}"));
}

#[test]
fn max_connections_refuses_the_next_until_one_closes() {
    let zipwire = Zipwire::start(
        &Folder::new(),
        &format!("{ADMIN}{}", port("main", &format!("{PLAIN}max_connections = 2"), Broker::new().echo(), "")),
    );
    let mut clients = vec![zipwire.connect(), zipwire.connect()];
    clients.iter_mut().for_each(|client| client.echoes("hello"));
    assert_refused(zipwire.address("main"));
    zipwire.logged(&["reason=max_connections"]);
    clients.pop();
    zipwire.shows(r#"zipwire_connections_open{port="main"} 1"#);
    zipwire.connect().echoes("hello");
}

#[test]
fn addresses_are_tried_in_order_at_every_connect() {
    let ((first, first_address), second) = (closed_port(), Broker::new());
    let list = format!("['localhost:{}', '{}']", first_address.port(), second.address);
    let zipwire = Zipwire::start(&Folder::new(), &port("main", PLAIN, "LIST", "").replace("'LIST'", &list));
    let mut client = zipwire.connect();
    second.accept().send("second");
    client.expect("second");
    first.listen(1).unwrap();
    let mut client = zipwire.connect();
    first.accept().unwrap().0.send(b"first").unwrap();
    client.expect("first");
}

#[test]
fn an_address_that_drops_packets_is_remembered_logged_once_and_retried_in_the_background() {
    let (first, second) = (Broker::new(), Broker::new());
    let list = format!("['{}', '{}']", first.address, second.address);
    let config =
        port("main", &format!("{PLAIN}timeouts.connect = '2s'"), "LIST", "").replace("'LIST'", &list);
    let zipwire = Zipwire::start(&Folder::new(), &config);
    cut_off(&first.listener);
    let _waited = (zipwire.connect(), second.accept());
    zipwire.logged(&["address is down", &first.address.to_string()]);
    // Until the retry, even an address that would answer is passed over.
    restore(&first.listener);
    let _passed_over = [(); 3].map(|()| (zipwire.connect(), second.accept()));
    zipwire.logged(&["address is up again", &first.address.to_string()]);
    assert_eq!(first.accept().until_end(), b"");
    let mut client = zipwire.connect();
    first.accept().send("first");
    client.expect("first");
    assert_eq!(zipwire.lines(&["address is down"]).len(), 1);
}

#[test]
fn a_slow_tls_handshake_is_not_overtaken_by_the_next_address() {
    let brokers = [(); 2].map(|()| Broker::new());
    let [first, second] = brokers.each_ref().map(|broker| {
        Zipwire::start(&Folder::new(), &port("main", &format!("{PLAIN}{TLS}"), broker.address, ""))
    });
    let list = format!("['{}', '{}']", first.address("main"), second.address("main"));
    let config =
        port("main", &format!("{PLAIN}timeouts.connect = '100ms'"), "LIST", "tls = { ca = 'certs/ca.pem' }");
    let zipwire = Zipwire::start(&Folder::new(), &config.replace("'LIST'", &list));
    first.signal(rustix::process::Signal::STOP);
    let mut client = zipwire.connect();
    client.send("first");
    std::thread::sleep(std::time::Duration::from_secs(1));
    first.signal(rustix::process::Signal::CONT);
    brokers[0].accept().expect("first");
    assert_eq!(zipwire.lines(&["address is down"]), [""; 0]);
}

#[test]
fn a_health_check_is_no_fault_however_it_leaves() {
    let cases = [
        (String::new(), &b""[..], true),
        (TLS.into(), b"", false),
        (TLS.into(), b"", true),
        ("proxy_protocol = ['127.0.0.1']".into(), b"", false),
        ("proxy_protocol = ['127.0.0.1']".into(), V2, true),
        (format!("{TLS}proxy_protocol = ['127.0.0.1']"), V1.as_bytes(), false),
    ];
    let folder = Folder::new();
    for (keys, header, resets) in cases {
        let broker = Broker::new();
        let zipwire = Zipwire::start(&folder, &format!("{ADMIN}{}", port("main", &keys, broker.address, "")));
        let mut check = zipwire.connect();
        check.send(header);
        if resets {
            reset(check)
        } else {
            drop(check)
        }
        zipwire.shows(r#"zipwire_connections_closed_total{port="main",reason="probe"} 1"#);
        assert_eq!(zipwire.lines(&["closed"]), [""; 0]);
    }
}

#[test]
fn the_descriptor_limit_is_raised_and_reaching_it_refuses_only_the_newest() {
    let folder = Folder::new();
    folder.write("config.toml", format!("threads = 2\n{}", port("main", PLAIN, Broker::new().echo(), "")));
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -Sn 40 && ulimit -Hn 200 && exec \"$0\" run", BINARY]);
    command.current_dir(folder.path("")).env_remove("RUST_LOG").stderr(std::process::Stdio::piped());
    let zipwire = Zipwire::spawn(&folder, command);
    let mut clients: Vec<_> = (0..83).map(|_| zipwire.connect()).collect();
    (0..20).for_each(|_| assert_refused(zipwire.address("main")));
    zipwire.logged(&["reason=max_connections", "descriptors"]);
    clients.iter_mut().for_each(|client| client.echoes("hello"));
}
