//! Data passes whole, at once, and in bounded memory.

use std::thread;

use crate::support::*;

#[test]
fn every_size_passes_at_once_at_every_level() {
    let broker = Broker::new().echo();
    let ports: String =
        (1..=9).map(|level| port(&level.to_string(), &format!("level = {level}"), broker, "")).collect();
    let zipwire = Zipwire::start(&Folder::new(), &ports);
    for level in 1..=9 {
        let mut client = Deflating::new(connect(zipwire.address(&level.to_string())));
        for len in [1, 2, 255, 32_768, 65_537, 131_072, 300_000] {
            client.echoes(noise(level, len));
            client.echoes(&orders(level, 5000)[..len]);
        }
    }
}

#[test]
fn a_broker_may_speak_first() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let mut client = Deflating::new(zipwire.connect());
    let mut broker = broker.accept();
    broker.send("INFO\r\n");
    client.expect("INFO\r\n");
    // That made the connection raw, so this is no longer the start of a login.
    client.send(b"\x03\x8c");
    half_close(&client.inner);
    assert_eq!(broker.until_end(), b"\x03\x8c");
}

#[test]
fn a_message_arrives_when_its_bytes_come_one_at_a_time() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (zipwire.connect(), broker.accept());
    deflated(orders(1, 20)).iter().for_each(|&byte| client.send([byte]));
    broker.expect(orders(1, 20));
}

#[test]
fn history_is_shared_in_clear_and_kept_apart_under_tls_unless_set() {
    fn repeat_cost(mut client: Deflating<impl Peer>, broker: &Broker) -> (usize, usize) {
        let mut broker = broker.accept();
        let mut cost = || {
            broker.send(noise(1, 500));
            client.cost_of(noise(1, 500))
        };
        (cost(), cost())
    }
    for (keys, is_shared) in [("", true), ("history = 'message'", false)] {
        let (zipwire, broker) = Zipwire::with_broker(keys);
        let (first, second) = repeat_cost(Deflating::new(zipwire.connect()), &broker);
        assert!(if is_shared { second < 30 } else { second == first }, "{keys}: {first}, {second}");
    }
    for (keys, is_shared) in [("", false), ("history = 'shared'", true)] {
        let (zipwire, broker) = Zipwire::with_broker(&format!("{TLS}{keys}"));
        let (first, second) = repeat_cost(Deflating::new(zipwire.connect_tls()), &broker);
        assert!(if is_shared { second < 30 } else { second == first }, "{keys}: {first}, {second}");
        zipwire.logged(&["listening", if is_shared { "history shared" } else { "history names" }]);
    }
}

#[test]
fn a_gigabyte_of_zeros_waits_in_bounded_memory_for_a_broker_that_does_not_read() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut stalled) = (zipwire.connect(), broker.accept());
    let before = zipwire.resident_kib();
    let megabyte = vec![0; 1 << 20];
    let bomb = deflated(&megabyte).repeat(1024);
    let sender = thread::spawn(move || {
        client.send(bomb);
        half_close(&client);
        client
    });
    stalled.peek(&mut [0]).unwrap();
    let (mut other, mut other_broker) = (Deflating::new(zipwire.connect()), broker.accept());
    other.send("still served");
    other_broker.expect("still served");
    for _ in 0..1024 {
        assert!(zipwire.resident_kib() < before + 10 * 1024);
        stalled.expect(&megabyte);
    }
    assert_eq!(stalled.until_end(), b"");
    sender.join().unwrap();
}

#[test]
fn a_subscriber_that_stops_reading_stops_its_broker_and_loses_nothing() {
    use std::io::Write;
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
    let (before, data) = (zipwire.resident_kib(), noise(1, 100 << 20));
    broker.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    let mut sent = 0;
    while let Ok(len @ 1..) = broker.write(&data[sent..]) {
        sent += len;
    }
    assert!(sent < data.len() && zipwire.resident_kib() < before + 10 * 1024);
    drop(broker);
    assert_same(&client.until_end(), &data[..sent]);
}
