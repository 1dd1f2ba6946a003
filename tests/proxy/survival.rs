//! Load and abuse, each bounded in count and time.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::support::*;

#[test]
fn hundreds_that_never_finish_a_handshake_or_login_block_nobody_and_are_timed_out() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (broker, timeouts) =
        (Broker::new().echo(), "timeouts = { handshake = '3s', first_message = '3s' }\n");
    let ports = port("main", &format!("{timeouts}{TLS}"), broker, "")
        + &port("smf", &format!("{timeouts}protocol = 'smf'"), broker, "");
    let zipwire = Zipwire::start(&Folder::new(), &format!("{ADMIN}{ports}"));
    let silent: Vec<_> =
        ["main", "smf"].repeat(200).into_iter().map(|name| connect(zipwire.address(name))).collect();
    let mut logged_in = Deflating::new(connect(zipwire.address("smf")));
    logged_in.echoes(smf::login(None));
    Deflating::new(zipwire.connect_tls()).echoes("hello");
    silent.into_iter().for_each(|mut client| assert_eq!(client.until_reset(), b""));
    zipwire.shows(r#"zipwire_connections_closed_total{port="smf",reason="timeout"} 200"#);
    logged_in.echoes(smf::message("still here"));
}

#[test]
fn with_no_descriptor_left_accept_waits_and_then_recovers() {
    let zipwire =
        Zipwire::start(&Folder::new(), &port("main", "compression = 'none'", Broker::new().echo(), ""));
    let mut open = zipwire.connect();
    open.echoes("hello");
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = |current| {
        prlimit(Some(Pid::from_child(&zipwire.child)), Resource::Nofile, Rlimit { current, maximum }).unwrap()
    };
    limit(Some(1));
    let mut waiting = zipwire.connect();
    zipwire.logged(&["cannot accept"]);
    open.echoes("still served");
    // A loop that spun would never sleep.
    let sleeps = || {
        field(
            &std::fs::read_to_string(format!("/proc/{}/status", zipwire.child.id()))
                .unwrap()
                .replace('\n', " ")
                .replace(":\t", "="),
            "voluntary_ctxt_switches",
        )
    };
    let before = sleeps();
    eventually("accept to sleep", || (sleeps() > before + 3).then_some(()));
    limit(maximum);
    waiting.echoes("served at last");
}

#[test]
fn a_flood_at_level_9_shares_its_thread_with_a_heartbeat() {
    let broker = Broker::new();
    let zipwire = Zipwire::start(
        &Folder::new(),
        &format!("threads = 1\n{ADMIN}{}", port("main", "level = 9", broker.address, "")),
    );
    let (mut flooded, mut flooder) = (zipwire.connect(), broker.accept());
    let (mut heart, mut heart_broker) = (Deflating::new(zipwire.connect()), broker.accept());
    let (done, data) = (AtomicBool::new(false), orders(1, 100_000));
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut flooded, &mut std::io::sink()));
        let flood = scope.spawn(|| (0..300).any(|_| flooder.write_all(&data).is_err() || done.load(Relaxed)));
        for _ in 0..30 {
            heart_broker.send("beat");
            heart.expect("beat");
        }
        done.store(true, Relaxed);
        assert!(flood.join().unwrap(), "the heartbeats waited for the flood to end");
        zipwire.signal(Signal::KILL);
    });
}

#[test]
fn idle_connections_give_memory_back_and_are_not_cut() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let zipwire = Zipwire::start(
        &Folder::new(),
        &format!("threads = 1\n{}", port("main", "", Broker::new().echo(), "")),
    );
    let (mut clients, data, before) = (Vec::new(), orders(1, 1000), zipwire.resident_kib());
    for _ in 0..400 {
        let mut client = Deflating::new(zipwire.connect());
        client.echoes(&data);
        clients.push(client);
    }
    assert!(zipwire.resident_kib() < before + 400 * 128);
    eventually("memory to fall", || (zipwire.resident_kib() < before + 400 * 64).then_some(()));
    clients.iter_mut().for_each(|client| client.echoes(&data));
}

#[test]
fn a_soak_with_damage_resets_and_reloads_leaves_no_wrong_byte_and_no_leak() {
    const CLIENTS: u64 = 4;
    const CONNECTIONS: usize = 100_000;
    let broker = Broker::new().echo();
    let config = |level: usize| {
        format!("threads = 2\n{ADMIN}{}", port("main", &format!("level = {level}"), broker, ""))
    };
    let folder = Folder::new();
    folder.write("config.toml", config(6));
    let zipwire = Zipwire::spawn(&folder, folder.command("run"));
    let (address, descriptors, memory) =
        (zipwire.address("main"), zipwire.descriptors(), zipwire.resident_kib());
    let messages: Vec<_> =
        (1..50).map(|seed| orders(seed, seed as usize)).map(|plain| (deflated(&plain), plain)).collect();
    for round in 0..20 {
        thread::scope(|scope| {
            for client in 0..CLIENTS {
                let (mut rng, messages) =
                    (fastrand::Rng::with_seed(round as u64 * CLIENTS + client), &messages);
                scope.spawn(move || {
                    (0..CONNECTIONS / 20 / CLIENTS as usize)
                        .for_each(|_| visit(address, &messages[rng.usize(..49)], &mut rng))
                });
            }
            assert_contains(&zipwire.reload(&config(1 + round % 9)), &["reloaded"]);
        });
    }
    zipwire.shows(r#"zipwire_connections_open{port="main"} 0"#);
    let metrics = zipwire.get("/metrics");
    let closed = metrics.lines().filter(|line| line.starts_with("zipwire_connections_closed_total"));
    assert_eq!(
        closed.map(|line| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap()).sum::<usize>(),
        CONNECTIONS
    );
    zipwire.shows(r#"zipwire_connections_closed_total{port="main",reason="internal"} 0"#);
    eventually("descriptors to return", || (zipwire.descriptors() == descriptors).then_some(()));
    eventually("memory to return", || (zipwire.resident_kib() < memory + 6 * 1024).then_some(()));
}

fn visit(address: SocketAddr, (wire, plain): &(Vec<u8>, Vec<u8>), rng: &mut fastrand::Rng) {
    let mut client = connect(address);
    client.send(wire);
    let mut echo = Vec::new();
    match rng.u8(..8) {
        0 | 1 => {
            half_close(&client);
            flate2::read::DeflateDecoder::new(&client).read_to_end(&mut echo).unwrap();
            assert_same(&echo, plain);
        }
        2 | 3 => {
            client.send(GARBAGE);
            assert!(plain.starts_with(&inflated(&client.until_reset())));
        }
        4 => {
            let junk = noise(rng.u64(..), rng.usize(1..200));
            client.send(&junk);
            let _ = client.shutdown(std::net::Shutdown::Write);
            let is_orderly = client.read_to_end(&mut echo).is_ok();
            // Deflate has no checksum, so junk can mean something. It must mean the same to us.
            let (sent, echo) = (inflated(&[wire, &junk[..]].concat()), inflated(&echo));
            assert!(sent.starts_with(&echo) && (!is_orderly || echo.starts_with(plain)));
        }
        _ => {
            echo.resize(plain.len(), 0);
            flate2::read::DeflateDecoder::new(&client).read_exact(&mut echo).unwrap();
            assert_same(&echo, plain);
        }
    }
    reset(client);
}

/// As much as can be read of a stream that may be cut or damaged.
fn inflated(wire: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(1 << 17);
    let _ = flate2::Decompress::new(false).decompress_vec(wire, &mut plain, flate2::FlushDecompress::Sync);
    plain
}
