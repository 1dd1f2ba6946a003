//! Kernels whose `TCP_INFO` is shorter than libc's struct, emulated by the shim.

use std::thread::sleep;
use std::time::Duration;

use socket2::SockRef;

use crate::support::*;

/// The length of `TCP_INFO` in each version.
const LINUX_3_10: usize = 104;
const LINUX_4_1: usize = 136;
const LINUX_4_2: usize = 144;
const LINUX_4_18: usize = 200;
const LINUX_4_19: usize = 224;
const NOT_SUPPORTED: usize = 0;

fn start_zipwire(tcp_info_length: usize, config: &str) -> Zipwire {
    let directory = Folder::new();
    directory.write("config.toml", format!("{ADMIN}{config}"));
    Zipwire::spawn(&directory, directory.build_old_kernel_command("run", tcp_info_length))
}

#[test]
fn sent_bytes_are_counted_from_the_fields_that_the_kernel_has() {
    let partial = "without_retransmissions";
    for (length, accounting) in [(LINUX_4_2, partial), (LINUX_4_18, partial), (LINUX_4_19, "complete")] {
        let broker = Broker::new();
        let zipwire = start_zipwire(length, &port("main", "", broker.address, ""));
        let (mut client, mut server, data) =
            (Deflating::new(zipwire.connect()), broker.accept(), orders(1, 5000));
        let mut compressed_length = 0;
        for chunk in data.chunks(20_000) {
            server.send(chunk);
            compressed_length += client.cost_of(chunk);
        }
        let status = zipwire.get_status();
        assert_eq!(status["byte_accounting"], accounting);
        for (name, payload) in [("baseline", data.len()), ("carried", compressed_length)] {
            let byte_count = status["ports"][0]["saving"][name].as_u64().unwrap() as usize;
            assert!((payload..payload * 3 / 2).contains(&byte_count), "{name}: {byte_count} for {payload}");
        }
    }
}

#[test]
fn unacknowledged_bytes_are_counted_once() {
    let broker = Broker::new();
    let zipwire = start_zipwire(LINUX_4_18, &port("main", "compression = 'none'", broker.address, ""));
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    let get_count = || zipwire.get_status()["ports"][0]["client"]["wire_bytes"].as_u64().unwrap();
    cut_off(&client);
    server.send([0; 10_000]);
    eventually("the bytes in flight", || (get_count() > 10_000).then_some(()));
    restore(&client);
    client.expect([0; 10_000]);
    assert!(get_count() < 15_000);
}

#[test]
fn no_byte_count_is_shown_if_the_kernel_has_none() {
    for length in [NOT_SUPPORTED, LINUX_3_10, LINUX_4_1] {
        let hub =
            start_zipwire(length, &(listening("") + &offering("main", "sites", "", Broker::new().echo())));
        let site = start_zipwire(length, &(dialling(hub.tunnel_address(), "") + &using("main", "hq", "")));
        site.connect().echoes("hello");
        for zipwire in [&hub, &site] {
            zipwire.logged(&["WARN", "IP byte counts", "unavailable"]);
            let (metrics, status) = (zipwire.get("/metrics"), zipwire.get_status());
            assert!(metrics.contains("zipwire_bytes_total{") && !metrics.contains("wire_wire_bytes_total{"));
            assert_eq!(status["byte_accounting"], "unavailable");
            for path in [
                "/tunnels/0/saving",
                "/tunnels/0/wire_bytes",
                "/ports/0/saving",
                "/ports/0/client/wire_bytes",
                "/ports/0/broker/wire_bytes",
            ] {
                assert!(status.pointer(path).unwrap().is_null(), "{path} in {status}");
            }
        }
    }
}

#[test]
fn without_the_send_window_a_dead_peer_is_found_and_a_live_one_is_kept() {
    let (broker, keys) = (Broker::new(), "compression = 'none'\ntimeouts.keepalive = '4s'");
    let zipwire = start_zipwire(LINUX_4_19, &port("main", keys, broker.address, ""));
    let [mut full, mut shrunk, mut dead] = [(); 3].map(|()| (zipwire.connect(), broker.accept()));
    let queued_length = fill(&mut full.1);

    // A short outage raises the retransmission count. It then stays raised, because a peer with less
    // buffer than it advertised acknowledges each retransmission but drops its data.
    shrunk.1.send([0; 20_000]);
    eventually("the data", || (shrunk.0.peek(&mut [0; 20_000]).unwrap() == 20_000).then_some(()));
    SockRef::from(&shrunk.0).set_recv_buffer_size(1).unwrap();
    cut_off(&shrunk.0);
    shrunk.1.send([0; 10_000]);
    sleep(Duration::from_millis(1200));
    restore(&shrunk.0);

    cut_off(&dead.0);
    dead.1.send("unanswered");
    assert_eq!(dead.1.until_reset(), b"");
    zipwire.logged(&["reason=timeout", "leg=client", "keepalive"]);
    // Until the interval between retransmissions has exceeded `keepalive`.
    sleep(Duration::from_secs(8));
    assert_eq!(zipwire.lines(&["closed"]).len(), 1);
    full.0.expect(vec![0; queued_length]);
}
