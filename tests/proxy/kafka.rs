//! Which port a Kafka client is told for each broker.

use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::support::*;

const KAFKA: &str = "protocol = 'kafka'\ncompression = 'none'\n";
const METADATA_V0: &[u8] = b"\0\0\0\x0e\0\x03\0\0\0\0\0\x07\0\0\0\0\0\0";

/// A port that is announced as `name:1`.
fn door(name: &str, keys: &str, broker: impl std::fmt::Display) -> String {
    port(name, &format!("{KAFKA}kafka.advertise = '{name}:1'\n{keys}"), broker, "")
}

fn stands_for(cluster: &str, broker: &str) -> String {
    format!("kafka.cluster = '{cluster}'\nkafka.stands_for = '{broker}'\n")
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes()[..], b"\0\0\0\x07", body].concat()
}

/// The hosts that `client` is told when `broker` advertises these addresses.
fn told(mut client: impl Peer, broker: &Broker, advertised: &[&str]) -> Vec<String> {
    client.send(METADATA_V0);
    let (mut server, mut body) = (broker.accept(), Vec::new());
    server.expect(METADATA_V0);
    let brokers = (0..).zip(advertised).map(|(id, address): (i32, _)| {
        let (host, port) = address.split_once(':').unwrap();
        let broker = MetadataResponseBroker::default().with_node_id(id.into());
        broker.with_host(host.to_owned().into()).with_port(port.parse().unwrap())
    });
    MetadataResponse::default().with_brokers(brokers.collect()).encode(&mut body, 0).unwrap();
    server.send(frame(&body));
    let size = u32::from_be_bytes(client.receive(4).try_into().unwrap());
    let seen = MetadataResponse::decode(&mut Bytes::from(client.receive(size as usize)).slice(4..), 0);
    seen.unwrap().brokers.iter().map(|broker| broker.host.to_string()).collect()
}

fn check(config: &[String]) -> Outcome {
    let folder = Folder::new();
    folder.write("config.toml", config.concat());
    folder.run("check", b"")
}

#[test]
fn clusters_with_the_same_names_are_kept_apart() {
    let (east, west) = (Broker::new(), Broker::new());
    let ports = [
        door("east-1", &stands_for("east", "k1:9092"), east.address),
        door("east-2", &stands_for("East", "k2:9092"), east.address),
        door("west-1", &stands_for("west", "k1:9092"), west.address),
        door("west-2", &stands_for("west", "k2:9092"), west.address),
    ];
    let zipwire = Zipwire::start(&Folder::new(), &ports.concat());
    let names = ["k1:9092", "k2:9092"];
    assert_eq!(told(connect(zipwire.address("east-1")), &east, &names), ["east-1", "east-2"]);
    assert_eq!(told(connect(zipwire.address("west-1")), &west, &names), ["west-1", "west-2"]);
}

#[test]
fn ports_that_may_be_of_two_clusters_must_say_which() {
    let unnamed = |name, broker| door(name, "kafka.stands_for = 'k1:9092'", broker);
    let named = |name, broker| door(name, &stands_for("east", "k1:9092"), broker);
    check(&[unnamed("a", "east:1"), unnamed("b", "west:1")])
        .failed(1, &["both stand for k1:9092", "kafka.cluster"]);
    check(&[named("a", "east:1"), unnamed("b", "east:1")]).failed(1, &["\"b\" doesn't", "kafka.cluster"]);
    check(&[named("a", "east:1"), named("b", "east:2")]).succeeded();
}

#[test]
fn a_broker_may_have_a_plain_port_and_a_tls_port() {
    let (one, two) = (Broker::new(), Broker::new());
    let ports = [
        door("plain-1", "", one.address),
        door("plain-2", "", two.address),
        door("main", TLS, one.address),
        door("tls-2", TLS, two.address),
    ];
    let zipwire = Zipwire::start(&Folder::new(), &ports.concat());
    let names = [&one.address.to_string()[..], &two.address.to_string()];
    assert_eq!(told(connect(zipwire.address("plain-1")), &one, &names), ["plain-1", "plain-2"]);
    assert_eq!(told(zipwire.connect_tls(), &one, &names), ["main", "tls-2"]);
}

#[test]
fn a_pair_with_tls_and_no_compression_announces_the_near_end() {
    let (folder, broker) = (Folder::new(), Broker::new());
    let far_end = |keys: &str| port("main", &format!("{KAFKA}{TLS}{keys}"), broker.address, "");
    let near_end = |far: SocketAddr| {
        let near = door("main", "kafka.stands_for = 'k1:9092'", far);
        Zipwire::start(&folder, &(near + "tls.ca = 'certs/ca.pem'"))
    };
    let far = Zipwire::start(&folder, &far_end("kafka.rewrite = false"));
    far.logged(&["framing only"]);
    let (address, near) = (far.address("main"), near_end(far.address("main")));
    assert_eq!(told(near.connect(), &broker, &["k1:9092"]), ["main"]);

    far.reload(&far_end(&format!("kafka = {{ stands_for = 'k1:9092', advertise = '{address}' }}")));
    far.logged(&["rewriting broker addresses"]);
    assert_eq!(told(near.connect(), &broker, &["k1:9092"]), ["main"]);
    check(&[door("a", "kafka.rewrite = false", "k1:1")]).failed(1, &["no effect"]);
}

#[test]
fn brokers_in_a_failover_list_never_share_a_port() {
    let (one, two) = (Broker::new(), Broker::new());
    let (first, second) = (one.address.to_string(), two.address.to_string());
    let listing =
        |name, a: &str, b: &str| door(name, "", "LIST").replace("'LIST'", &format!("['{a}', '{b}']"));
    let zipwire = Zipwire::start(&Folder::new(), &listing("main", &first, &second));
    // Alone, it may be the same broker by another name.
    assert_eq!(told(zipwire.connect(), &one, &[&second]), ["main"]);
    assert_eq!(told(zipwire.connect(), &one, &[&second, &first]), ["main"]);
    zipwire.logged(&["has no port", &format!("kafka.stands_for = '{second}'")]);

    zipwire.reload(&(listing("main", &first, &second) + &listing("other", &second, &first)));
    assert_eq!(told(zipwire.connect(), &one, &[&first, &second]), ["main", "other"]);
}

#[test]
fn memory_follows_the_size_of_a_response_and_not_its_counts() {
    const SIZE: usize = 16 << 20;
    let broker = Broker::new();
    let zipwire = Zipwire::start(&Folder::new(), &door("main", "", broker.address));
    let peak_kib = || -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", zipwire.child.id())).unwrap();
        status.split_once("VmPeak:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(told(zipwire.connect(), &broker, &[]).is_empty());
    let (before, count) = (peak_kib(), (SIZE as u32).to_be_bytes());
    // Brokers, topics, and the partitions of one topic.
    for start in [&b""[..], &[0; 4], b"\0\0\0\0\0\0\0\x01\0\0\0\0"] {
        let mut client = zipwire.connect();
        client.send(METADATA_V0);
        let mut server = broker.accept();
        server.expect(METADATA_V0);
        server.send(frame(&[start, &count, &vec![0; SIZE]].concat()));
        assert_eq!(client.until_reset(), b"");
    }
    zipwire.logged(&["names brokers is malformed"]);
    // The allocator reserves 128 MiB of addresses for a new thread. Structs would take over 1 GiB.
    assert!(peak_kib() - before < 512 << 10, "{before} KiB, then {}", peak_kib());
}
