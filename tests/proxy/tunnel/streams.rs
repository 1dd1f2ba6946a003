//! A stream in a tunnel behaves as the connection that it stands for.

use std::thread;

use crate::support::*;

const CODINGS: [&str; 7] = [
    "",
    "history = 'shared'",
    "history = 'message'",
    "compression = 'deflate'",
    "compression = 'zstd'\nhistory = 'shared'",
    "compression = 'zstd'\nhistory = 'message'",
    "compression = 'none'",
];

fn publish(topic: &str, id: Option<u16>, payload: &[u8]) -> Vec<u8> {
    let packet_id = id.map_or(Vec::new(), |id| id.to_be_bytes().into());
    let body = [&(topic.len() as u16).to_be_bytes(), topic.as_bytes(), &packet_id, payload].concat();
    let mut packet = vec![if id.is_some() { 0x32 } else { 0x30 }];
    leb128::write::unsigned(&mut packet, body.len() as u64).unwrap();
    [packet, body].concat()
}

#[test]
fn every_coding_carries_one_byte_bulk_a_half_close_and_last_words() {
    for (keys, protocol) in CODINGS.into_iter().zip(["protocol = 'lines'", ""].into_iter().cycle()) {
        let tunnel = Tunnelled::new(keys, protocol);
        let (mut client, mut server) = tunnel.connect();
        client.send("\n");
        server.expect("\n");
        half_close(&client);
        assert_eq!(server.until_end(), b"");
        let data = [noise(1, 300_000), orders(1, 20_000)].concat();
        thread::scope(|scope| {
            scope.spawn(|| { server }.send(&data));
            assert_same(&client.until_end(), &data);
        });
        for end in [&tunnel.site, &tunnel.hub] {
            end.logged(&["reason=orderly", &format!("client={}", client.local_addr().unwrap())]);
        }

        let (mut client, mut server) = tunnel.connect();
        server.send("refused\n");
        reset(server);
        assert_eq!(client.until_reset(), b"refused\n", "{keys}");
        let [near, far] = [&tunnel.site, &tunnel.hub].map(|end| end.logged(&["reason=reset", "leg=broker"]));
        assert_contains(&near, &["at=other_end"]);
        assert_contains(&far, &["at=this_end"]);
        assert_eq!(near.split_once("cause=").unwrap().1, far.split_once("cause=").unwrap().1);
    }
}

#[test]
fn a_stream_that_is_not_read_holds_up_no_other_and_loses_nothing() {
    let tunnel = Tunnelled::new("", "");
    let ((mut deaf, mut flooder), before) = (tunnel.connect(), tunnel.site.resident_kib());
    let owed = fill(&mut flooder);
    let (mut client, mut server) = tunnel.connect();
    server.send("still served");
    client.expect("still served");
    assert!(tunnel.site.resident_kib() < before + 40 * 1024);
    drop(flooder);
    assert_same(&deaf.until_end(), &vec![0; owed]);
}

#[test]
fn a_delivery_to_many_subscribers_crosses_once_unless_messages_are_kept_apart() {
    for (history, crossings) in [("names", 1), ("shared", 1), ("message", 20)] {
        let tunnel = Tunnelled::new(&format!("history = '{history}'"), "protocol = 'mqtt'");
        let mut subscribers = [(); 20].map(|()| tunnel.connect());
        for (seed, len, has_id) in [(1, 5000, false), (2, 5000, true), (3, 300_000, true)] {
            let (payload, before) = (noise(seed, len), tunnel.relay.bytes());
            let packet = |id: usize| publish("a/b", has_id.then_some(id as u16), &payload);
            subscribers.iter_mut().enumerate().for_each(|(id, (_, server))| server.send(packet(id)));
            subscribers.iter_mut().enumerate().for_each(|(id, (client, _))| client.expect(packet(id)));
            assert_eq!((tunnel.relay.bytes() - before) / len, crossings, "{history}, {len}");
        }
    }
}

#[test]
fn a_peer_reaches_only_what_is_offered_to_it_in_either_direction() {
    let (at_hub, at_site) = (Broker::new(), Broker::new());
    let hub = [
        listening(""),
        offering("main", "sites", "peers = ['Zipwire Client']\nbroker.proxy_protocol = 'v1'", at_hub.address),
        offering("private", "sites", "peers = ['someone-else']", at_hub.address),
        using("plant", "sites", "broker.peer = 'zipwire client'"),
    ];
    let hub = Zipwire::start(&Folder::new(), &hub.concat());
    let ports = ["main", "private", "absent"].map(|name| using(name, "hq", "")).concat();
    let site = dialling(hub.tunnel_address(), "") + &ports + &offering("plant", "hq", "", at_site.address);
    let site = Zipwire::start(&Folder::new(), &site);

    let client = site.connect();
    let [from, to] = [client.local_addr(), client.peer_addr()].map(|address| address.unwrap().port());
    at_hub.accept().expect(format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {to}\r\n"));
    for name in ["private", "absent"] {
        assert_refused(site.address(name));
        site.logged(&[&format!("port={name:?}"), "reason=denied", "at=other_end", "no service"]);
    }
    connect(hub.address("plant")).send("to the site");
    at_site.accept().expect("to the site");
}
