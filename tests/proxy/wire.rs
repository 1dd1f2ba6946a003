//! `zipwire_wire_bytes_total`. Loopback is shared, so there is no interface's count to compare it with.

use crate::support::*;

/// IPv4 and TCP, with no options.
const HEADERS: usize = 40;
const CLIENT_LEG: &str = r#"port="main",leg="client""#;
const BROKER_LEG: &str = r#"port="main",leg="broker""#;

fn wire(zipwire: &Zipwire, labels: &str) -> usize {
    let metrics = zipwire.get("/metrics");
    let (_, rest) = metrics.split_once(&format!("zipwire_wire_bytes_total{{{labels}}} ")).unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}

#[track_caller]
fn reaches(zipwire: &Zipwire, labels: &str, least: usize) -> usize {
    eventually(&format!("{least} bytes"), || Some(wire(zipwire, labels)).filter(|bytes| *bytes >= least))
}

#[test]
fn a_connection_is_counted_once_with_its_headers_and_a_reset_takes_nothing_back() {
    let broker = Broker::new();
    let zipwire = Zipwire::start(&Folder::new(), &format!("{ADMIN}{}", port("main", "", broker.address, "")));
    let (mut client, mut server, data) = (zipwire.connect(), broker.accept(), orders(1, 200));
    let compressed = deflated(&data);
    client.send(&compressed);
    server.expect(&data);
    let legs = [(CLIENT_LEG, compressed.len()), (BROKER_LEG, data.len())];
    let open = legs.map(|(leg, len)| reaches(&zipwire, leg, len + 4 * HEADERS));

    // These bytes are first read when zipwire resets both legs.
    client.send(&compressed);
    server.expect(&data);
    client.send(GARBAGE);
    zipwire.logged(&["reason=decompression"]);
    for ((leg, len), before) in legs.into_iter().zip(open) {
        assert!(reaches(&zipwire, leg, before + len + HEADERS) < 2 * len + 100 * HEADERS);
    }
}

#[test]
fn probes_failed_handshakes_and_refused_dials_are_counted() {
    let ports = port("main", TLS, "127.0.0.1:1", "") + &port("open", "", "127.0.0.1:1", "");
    let zipwire = Zipwire::start(&Folder::new(), &format!("{ADMIN}{ports}"));
    drop(zipwire.connect());
    zipwire.shows(r#"zipwire_connections_closed_total{port="main",reason="probe"} 1"#);
    let probe = reaches(&zipwire, CLIENT_LEG, 5 * HEADERS);
    zipwire.connect().send([b'x'; 5000]);
    reaches(&zipwire, CLIENT_LEG, probe + 5000 + 5 * HEADERS);
    assert_eq!(wire(&zipwire, BROKER_LEG), 0);
    assert_refused(zipwire.address("open"));
    reaches(&zipwire, r#"port="open",leg="broker""#, 2 * HEADERS);
}

#[test]
fn a_tunnel_counts_its_handshakes_and_the_links_that_it_lost() {
    let tunnel = Tunnelled::with(ADMIN, "", ["", ""]);
    let (mut client, mut server) = tunnel.connect();
    for seed in 0..2 {
        tunnel.relay.kill();
        let data = noise(seed, 50_000);
        client.send(&data);
        server.expect(&data);
    }
    let payload = tunnel.relay.bytes();
    for (end, label) in [(&tunnel.site, r#"tunnel="hq""#), (&tunnel.hub, r#"tunnel="sites""#)] {
        assert!(reaches(end, label, payload) < 2 * payload);
    }
    assert!(!tunnel.site.get("/metrics").contains(&format!("wire_bytes_total{{{BROKER_LEG}")));
}
