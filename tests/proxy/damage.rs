//! A decompression error ends that connection and no other, and never looks like a clean close.

use std::thread;

use crate::support::*;

#[test]
fn what_was_flushed_arrives_then_both_legs_reset_and_others_carry_on() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut bystander, mut bystander_broker) = (Deflating::new(zipwire.connect()), broker.accept());
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    client.send([&deflated("secret payload")[..], GARBAGE].concat());
    assert_eq!(server.until_reset(), b"secret payload");
    assert_eq!(client.until_reset(), b"");
    bystander.send("fine");
    bystander_broker.expect("fine");

    let peer = client.local_addr().unwrap().to_string();
    zipwire.logged(&["port=\"main\"", &peer, "reason=decompression", "leg=client", "invalid block type"]);
    assert_eq!(zipwire.lines(&[&peer]).len(), 1);
    assert!(zipwire.lines(&["secret"]).is_empty());
}

#[test]
fn megabytes_before_the_damage_reach_a_slow_broker() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    let data = orders(1, 200_000);
    let stream = [&deflated(&data)[..], GARBAGE].concat();
    let sender = thread::spawn(move || {
        client.send(stream);
        client.until_reset()
    });
    for part in data.chunks(500_000) {
        thread::sleep(std::time::Duration::from_millis(20));
        server.expect(part);
    }
    assert_eq!((server.until_reset(), sender.join().unwrap()), (vec![], vec![]));
}

#[test]
fn the_output_of_a_block_that_is_cut_short_is_dropped() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    let cut = deflated(orders(1, 100));
    client.send([&deflated("whole"), &cut[..cut.len() / 2]].concat());
    half_close(&client);
    assert_eq!(server.until_reset(), b"whole");
    assert_eq!(client.until_reset(), b"");
    zipwire.logged(&["reason=decompression", "inside a block"]);
}

#[test]
fn damage_from_the_broker_is_blamed_on_its_leg() {
    let broker = Broker::new();
    let config = port("main", "compression = 'none'", broker.address, "compression = 'deflate'");
    let zipwire = Zipwire::start(&Folder::new(), &config);
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    server.send([&deflated("good")[..], GARBAGE].concat());
    assert_eq!((client.until_reset(), server.until_reset()), (b"good".to_vec(), vec![]));
    zipwire.logged(&["reason=decompression", "leg=broker"]);
}

#[test]
fn a_wrong_client_is_told_apart_and_none_of_its_bytes_pass() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let file = |codec| zipwire.folder.run(&format!("compress --codec {codec}"), b"hello").succeeded();
    let cases = [
        (b"hello there\n".to_vec(), "plain text", "zipwire compress"),
        (b"{\"id\":1}\n".to_vec(), "plain text", "zipwire compress"),
        (smf::login(None), "uncompressed SMF", "compression level"),
        (b"\x16\x03\x01\x02\x00\x01\x00".to_vec(), "a TLS hello", "`tls`"),
        (file("gzip"), "gzip", "set compression"),
        (file("zlib"), "zlib", "set compression"),
        (file("zstd"), "zstd", "set compression"),
    ];
    for (bytes, appearance, remedy) in cases {
        let (mut client, mut server) = (zipwire.connect(), broker.accept());
        let peer = client.local_addr().unwrap().to_string();
        client.send(bytes);
        let _ = client.shutdown(std::net::Shutdown::Write);
        assert_eq!(server.until_reset(), b"");
        assert_contains(
            &zipwire.logged(&[&peer]),
            &["reason=decompression", &format!("looks like {appearance}"), remedy],
        );
    }
}

#[test]
fn an_uncompressed_port_tells_tls_and_compression_from_its_protocol() {
    for protocol in ["'smf'", "'mqtt'", "'length32'", "'kafka'\nkafka.advertise = 'localhost:1'"] {
        let (zipwire, broker) = Zipwire::with_broker(&format!("protocol = {protocol}\ncompression = 'none'"));
        let file = |codec| zipwire.folder.run(&format!("compress --codec {codec}"), b"hello").succeeded();
        let hello = [&b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"[..], &noise(1, 32)].concat();
        for (bytes, appearance) in
            [(hello, "a TLS hello"), (file("gzip"), "gzip"), (file("zlib"), "zlib"), (file("zstd"), "zstd")]
        {
            let (mut client, mut server) = (zipwire.connect(), broker.accept());
            let peer = format!("client={} ", client.local_addr().unwrap());
            client.send(bytes);
            assert_eq!(server.until_reset(), b"", "{protocol}");
            assert_contains(&zipwire.logged(&[&peer]), &["leg=client", &format!("looks like {appearance}")]);
        }
    }
}

#[test]
fn text_that_reads_as_an_unfinished_block_does_not_hang_for_ever() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    client.send("ls\n");
    assert_eq!((client.until_reset(), server.until_reset()), (vec![], vec![]));
    zipwire.logged(&["reason=decompression", "looks like plain text"]);
}

#[test]
fn a_damaged_block_is_dropped_even_where_it_straddles_a_buffer() {
    let (zipwire, broker) = Zipwire::with_broker("");
    let (mut client, mut server, cut) = (zipwire.connect(), broker.accept(), deflated(orders(1, 100)));
    client.send([&deflated([7; 130_000]), &cut[..cut.len() / 2]].concat());
    half_close(&client);
    assert_same(&server.until_reset(), &[7; 130_000]);
}
