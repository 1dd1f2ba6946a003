//! Clocks end what is silent or dead, and never what is only slow.

use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::Duration;

use crate::support::*;

const PLAIN: &str = "compression = 'none'\n";

#[test]
fn half_close_counts_silence_and_not_time() {
    let (zipwire, broker) = Zipwire::with_broker("timeouts = { half_close = '1s' }");
    let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
    half_close(&client.inner);
    for _ in 0..25 {
        broker.send(".");
        sleep(Duration::from_millis(100));
    }
    assert_eq!(client.until_reset(), [b'.'; 25]);
    zipwire.logged(&["reason=timeout", "half_close"]);
}

#[test]
fn idle_ends_in_a_reset() {
    let (zipwire, broker) = Zipwire::with_broker("timeouts = { idle = '200ms' }");
    let (mut client, mut broker) = (zipwire.connect(), broker.accept());
    assert_eq!((client.until_reset(), broker.until_reset()), (vec![], vec![]));
    zipwire.logged(&["reason=timeout", "idle"]);
}

#[test]
fn a_sender_that_has_finished_loses_nothing_to_a_clock_or_by_vanishing() {
    let (zipwire, broker) =
        Zipwire::with_broker("timeouts = { half_close = '1s', idle = '1s', keepalive = '2s' }");
    let leaves: [fn(&TcpStream); 3] =
        [|_| (), |client| rustix::net::connect_unspec(client).unwrap(), |client| cut_off(client)];
    // The rest waits in the kernel on the way out, and for the larger size on the way in too.
    let cases = [1 << 20, 50 << 20].map(|len| {
        leaves.map(|leave| {
            let (mut client, server) = (zipwire.connect(), broker.accept());
            client.send(deflated(vec![0; len]));
            half_close(&client);
            leave(&client);
            (client, server, len)
        })
    });
    sleep(Duration::from_secs(7));
    for (_client, mut server, len) in cases.into_iter().flatten() {
        assert_same(&server.until_end(), &vec![0; len]);
    }
}

#[test]
fn a_pair_delivers_everything_to_a_reader_that_is_behind_when_the_far_end_gives_up() {
    let (far, broker) = Zipwire::with_broker("timeouts.half_close = '200ms'");
    let keys = format!("{PLAIN}timeouts.half_close = '1s'");
    let near =
        Zipwire::start(&far.folder, &port("main", &keys, far.address("main"), "compression = 'deflate'"));
    let (mut client, mut server, data) = (near.connect(), broker.accept(), vec![7; 20 << 20]);
    server.send(&data);
    half_close(&server);
    far.logged(&["reason=timeout", "half_close"]);
    sleep(Duration::from_secs(2));
    assert_same(&client.until_end(), &data);
}

#[test]
fn a_dead_peer_is_found_idle_with_data_in_flight_or_with_a_full_window_but_a_deaf_one_is_not_cut() {
    let (zipwire, broker) = Zipwire::with_broker(&format!("{PLAIN}timeouts.keepalive = '2s'"));
    let [mut deaf, idle, mut in_flight, mut full] = [(); 4].map(|()| (zipwire.connect(), broker.accept()));
    let owed = fill(&mut deaf.1);
    fill(&mut full.1);
    [&idle, &in_flight, &full].into_iter().for_each(|(client, _)| cut_off(client));
    in_flight.1.send("anyone there?");
    for (client, mut server) in [idle, in_flight, full] {
        assert_eq!(server.until_reset(), b"");
        let line = zipwire.logged(&[&format!("client={} ", client.local_addr().unwrap())]);
        assert_contains(&line, &["reason=timeout", "leg=client", "keepalive"]);
    }
    sleep(Duration::from_secs(3));
    deaf.0.expect(vec![0; owed]);
}

#[test]
fn on_smf_only_an_idle_peer_has_to_answer_in_eight_seconds() {
    let (zipwire, broker) = Zipwire::with_broker(PLAIN);
    let [mut busy, mut idle] = [(); 2].map(|()| {
        let (mut client, mut server) = (zipwire.connect(), broker.accept());
        client.send(smf::login(None));
        server.expect(smf::login(None));
        cut_off(&client);
        (client, server)
    });
    busy.1.send(smf::message("through the outage"));
    assert_eq!(idle.1.until_reset(), b"");
    sleep(Duration::from_secs(2));
    restore(&busy.0);
    busy.0.expect(smf::message("through the outage"));
}

#[test]
fn a_quiet_link_carries_nothing_keeps_its_history_and_waits_for_a_first_message() {
    let (folder, broker) = (Folder::new(), Broker::new());
    let keys = ["compression = 'zstd'", "compression = 'lz4'", "level = 6", "level = 9"];
    let late = [
        ("'mqtt'", b"\x10\0".to_vec()),
        ("'smf'", smf::login(None)),
        ("'kafka'\nkafka.advertise = 'localhost:1'", b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff".to_vec()),
    ];
    thread::scope(|scope| {
        for keys in keys {
            let zipwire = Zipwire::start(&folder, &port("main", keys, broker.address, ""));
            let (mut client, mut server) = (zipwire.connect(), broker.accept());
            scope.spawn(move || {
                let mut cost = |client: &mut TcpStream| {
                    server.send(noise(1, 500));
                    std::io::Read::read(client, &mut [0; 1000]).unwrap()
                };
                assert!(cost(&mut client) > 500);
                client.set_read_timeout(Some(Duration::from_secs(12))).unwrap();
                assert!(client.peek(&mut [0]).is_err(), "{keys}");
                assert!(next_probe(&client) > Duration::from_secs(10 * 60 - 20));
                assert!(cost(&mut client) < 50, "{keys}");
                drop(zipwire);
            });
        }
        for (protocol, message) in late {
            let zipwire = Zipwire::start(
                &folder,
                &port("main", &format!("{PLAIN}protocol = {protocol}"), broker.address, ""),
            );
            let (mut client, mut server) = (zipwire.connect(), broker.accept());
            scope.spawn(move || {
                sleep(Duration::from_secs(11));
                client.send(&message);
                server.expect(&message);
                drop(zipwire);
            });
        }
    });
}

/// When the kernel will probe this peer, on zipwire's behalf.
fn next_probe(peer: &TcpStream) -> Duration {
    let ends =
        [peer.peer_addr(), peer.local_addr()].map(|end| format!("0100007F:{:04X}", end.unwrap().port()));
    eventually("a keepalive timer", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        // The sixth field of a socket's line is its kind of timer, and the hundredths of a second left.
        let timer = table.lines().find(|line| line.contains(&ends.join(" ")))?.split_whitespace().nth(5)?;
        Some(Duration::from_millis(10 * u64::from_str_radix(timer.strip_prefix("02:")?, 16).ok()?))
    })
}
