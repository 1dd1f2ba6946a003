//! An orderly end stays orderly, and only that. Last words arrive.

use std::io::Write;
use std::thread;

use crate::support::*;

const FINAL_BLOCK: &[u8] = &[0x03, 0x00];

#[test]
fn the_reply_follows_a_half_close_with_or_without_a_trailer() {
    let (zipwire, broker) = Zipwire::with_broker("");
    for trailer in [FINAL_BLOCK, &[]] {
        let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
        client.send("request");
        client.inner.send(trailer);
        half_close(&client.inner);
        assert_eq!(broker.until_end(), b"request");
        broker.send("reply");
        drop(broker);
        assert_eq!(client.until_end(), b"reply");
        assert!(client.saw_final_block);
        let address = format!("client={}", client.inner.local_addr().unwrap());
        zipwire.logged(&["reason=orderly", &address, "to_broker=7", "from_broker=5"]);
    }
}

#[test]
fn the_client_carries_on_after_the_broker_half_closes() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
    half_close(&broker);
    assert_eq!(client.until_end(), b"");
    client.send("more");
    drop(client);
    assert_eq!(broker.until_end(), b"more");
}

#[test]
fn a_client_that_simply_closes_ended_in_order() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
    client.send("bye");
    drop(client);
    assert_eq!(broker.until_end(), b"bye");
    drop(broker);
    assert_contains(&zipwire.logged(&["closed"]), &["reason=orderly"]);
}

#[test]
fn a_trailer_is_not_yet_the_end() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (zipwire.connect(), broker.accept());
    client.send([&deflated("one")[..], FINAL_BLOCK].concat());
    broker.expect("one");
    client.send("x");
    assert_eq!(broker.until_reset(), b"");
    zipwire.logged(&["reason=decompression", "final block"]);
}

#[test]
fn a_reset_is_passed_on_as_a_reset_after_the_last_words() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
    client.send("hello");
    server.expect("hello");
    server.send("refused");
    reset(server);
    assert_eq!(client.until_reset(), b"refused");
    assert!(!client.saw_final_block);
    zipwire.logged(&["reason=reset", "leg=broker"]);

    let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
    client.send("gone");
    reset(client.inner);
    assert_eq!(server.until_reset(), b"gone");
    zipwire.logged(&["reason=reset", "leg=client"]);
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let (zipwire, broker) = Zipwire::with_broker("");
    for _ in 0..20 {
        let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
        let mut writer = client.inner.try_clone().unwrap();
        let flood = thread::spawn(move || {
            let block = deflated(noise(1, 50_000));
            (0..100_000).any(|_| writer.write_all(&block).is_err())
        });
        server.receive(100_000);
        server.send("too much");
        reset(server);
        client.expect("too much");
        assert!(flood.join().unwrap());
        // The writer may have used up the reset, but an orderly end would have had a trailer.
        let _ = std::io::copy(&mut client, &mut std::io::sink());
        assert!(!client.saw_final_block);
    }
}

#[test]
fn a_killed_zipwire_resets_both_peers() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut broker) = (Deflating::new(zipwire.connect()), broker.accept());
    client.send("hello");
    broker.expect("hello");
    drop(zipwire);
    assert_eq!((client.until_reset(), broker.until_reset()), (vec![], vec![]));
}

#[test]
fn a_broker_that_is_down_resets_the_client() {
    let (_down, address) = closed_port();
    let zipwire = Zipwire::start(&Folder::new(), &port("main", "", address, ""));
    assert_refused(zipwire.address("main"));
    zipwire.logged(&["reason=connect", "leg=broker", &address.to_string(), "refused"]);
}

#[test]
fn a_refusal_arrives_even_if_the_broker_resets_before_the_connect_is_seen_to_finish() {
    let broker = Broker::new();
    let zipwire = Zipwire::start(&Folder::new(), &port("main", "", broker.address, "proxy_protocol = 'v1'"));
    let refuser = thread::spawn(move || {
        for _ in 0..200 {
            let mut server = broker.accept();
            server.send("full");
            reset(server);
        }
    });
    // `connect` itself would report a reset that came before it returned.
    for _ in 0..200 {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let _ = socket.connect(&zipwire.address("main").into());
        Deflating::new(std::net::TcpStream::from(socket)).expect("full");
    }
    refuser.join().unwrap();
}

#[test]
fn a_reset_after_a_half_close_is_passed_on_once_the_data_has_been() {
    let (zipwire, broker) = Zipwire::with_broker("compression = 'none'");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    client.send("request");
    half_close(&client);
    assert_eq!(server.until_end(), b"request");
    reset(client);
    zipwire.logged(&["reason=reset", "leg=client", "after a half-close"]);
    eventually("the reset", || server.take_error().unwrap());
}

#[test]
fn a_reply_that_the_client_did_not_wait_for_is_no_orderly_end_and_is_not_counted_as_sent() {
    let (zipwire, broker) = Zipwire::with_broker("compression = 'none'");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    client.send("request");
    drop(client);
    assert_eq!(server.until_end(), b"request");
    server.send(vec![0; 50]);
    drop(server);
    assert_contains(
        &zipwire.logged(&["closed"]),
        &["reason=reset", "leg=client", "to_client=0", "undelivered=50"],
    );
}

#[test]
fn the_culprit_is_reset_at_once_while_what_it_sent_before_waits_for_the_broker() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server, data) = (zipwire.connect(), broker.accept(), orders(1, 10_000));
    client.send([&deflated(&data)[..], GARBAGE].concat());
    assert_eq!(client.until_reset(), b"");
    thread::sleep(std::time::Duration::from_secs(7));
    assert_same(&server.until_reset(), &data);
}

#[test]
fn a_publisher_that_never_reads_still_learns_that_its_broker_has_gone() {
    let (zipwire, broker) = Zipwire::with_broker("compression = 'none'");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    fill(&mut server);
    reset(server);
    eventually("the reset", || client.write_all(&[7; 1000]).err());
    let line = zipwire.logged(&["reason=reset", "leg=broker"]);
    assert!(field(&line, "undelivered") > 0 && field(&line, "to_client") < field(&line, "from_broker"));
}

#[test]
fn heartbeats_to_a_broker_that_has_left_do_not_cost_a_slow_client_its_data() {
    let (zipwire, broker) = Zipwire::with_broker("compression = 'none'");
    let (mut client, mut server, data) = (zipwire.connect(), broker.accept(), noise(1, 1 << 20));
    server.send(&data);
    drop(server);
    for _ in 0..12 {
        thread::sleep(std::time::Duration::from_secs(1));
        client.send("ping");
    }
    client.expect(&data);
}
