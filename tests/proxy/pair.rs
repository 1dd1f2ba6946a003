//! A zipwire at each end of a link: the promises hold end to end, for every codec.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::thread;

use zipwire::codec::Codec;
use zipwire::message::OPENING_MESSAGE_COUNT;

use crate::support::*;

const SERVER: &str =
    "tls = { cert = 'certs/server.pem', key = 'certs/server.key', client_ca = 'certs/ca.pem' }";
const CLIENT: &str = "tls = { ca = 'certs/ca.pem', cert = 'certs/client.pem', key = 'certs/client.key' }";

fn far_end(folder: &Folder, protocol: &str, link: &str, broker: SocketAddr) -> Zipwire {
    Zipwire::start(folder, &port("main", &format!("protocol = '{protocol}'\n{link}"), broker, ""))
}

fn near_end(folder: &Folder, protocol: &str, link: &str, far: SocketAddr) -> Zipwire {
    Zipwire::start(
        folder,
        &port("main", &format!("protocol = '{protocol}'\ncompression = 'none'"), far, link),
    )
}

fn pair(folder: &Folder, protocol: &str, [near, far]: [&str; 2], broker: &Broker) -> [Zipwire; 2] {
    let far = far_end(folder, protocol, far, broker.address);
    [near_end(folder, protocol, near, far.address("main")), far]
}

#[test]
fn every_codec_carries_one_byte_a_burst_a_half_close_and_last_words() {
    let (folder, broker) = (Folder::new(), Broker::new());
    for codec in Codec::ALL {
        for tls in [["", ""], [CLIENT, SERVER]] {
            let history = if codec.has_names() { "" } else { "history = 'shared'" };
            let links = tls.map(|tls| format!("compression = '{codec}'\n{history}\n{tls}"));
            let [near, _far] = pair(&folder, "raw", [&links[0], &links[1]], &broker);
            let (mut client, mut server) = (near.connect(), broker.accept());
            client.send("x");
            server.expect("x");
            half_close(&client);
            assert_eq!(server.until_end(), b"");
            let data = orders(1, 8000);
            thread::scope(|scope| {
                scope.spawn(|| { server }.send(&data));
                assert_same(&client.until_end(), &data);
            });
            assert!(field(&near.logged(&["reason=orderly"]), "from_broker") < data.len() / 2, "{codec}");

            let (mut client, mut server) = (near.connect(), broker.accept());
            server.send("refused");
            reset(server);
            assert_eq!(client.until_reset(), b"refused", "{codec}");
        }
    }
}

#[test]
fn a_damaged_link_resets_both_the_client_and_the_broker_and_half_a_line_never_arrives() {
    let (folder, broker) = (Folder::new(), Broker::new());
    for codec in Codec::ALL {
        // A listener for each case, since the reset is followed by a probe.
        let link = Broker::new();
        let keys = format!("compression = '{codec}'");
        let far = far_end(&folder, "lines", &keys, broker.address);
        let near = near_end(&folder, "raw", &keys, link.address);
        let (mut client, mut from_near, mut to_far) = (near.connect(), link.accept(), far.connect());
        let (mut server, mut wire) = (broker.accept(), [0; 200]);
        client.send("whole\nhalf");
        let len = from_near.read(&mut wire).unwrap();
        to_far.send([&wire[..len], &[0xff; 16]].concat());
        assert_eq!(server.until_reset(), b"whole\n", "{codec}");
        assert!(io::copy(&mut to_far, &mut io::sink()).is_err());
        reset(from_near);
        assert_eq!(client.until_reset(), b"");
        far.logged(&["reason=decompression"]);
    }
}

#[test]
fn a_killed_end_resets_the_other_side_in_mid_message() {
    let (folder, broker) = (Folder::new(), Broker::new());
    let [near, far] = pair(&folder, "length32", ["compression = 'zstd'"; 2], &broker);
    let (mut client, mut server) = (near.connect(), broker.accept());
    client.send(b"\0\0\0\x09half");
    server.expect(b"\0\0\0\x09half");
    drop(far);
    assert_eq!((client.until_reset(), server.until_reset()), (vec![], vec![]));
}

#[test]
fn ends_with_different_codecs_fail_on_the_first_message_and_say_so() {
    let folder = Folder::new();
    for theirs in Codec::ALL {
        for ours in Codec::ALL.into_iter().filter(|ours| *ours != theirs) {
            // A listener for each case, since the reset is followed by a probe.
            let broker = Broker::new();
            let far = far_end(&folder, "raw", &format!("compression = '{theirs}'"), broker.address);
            let near = near_end(&folder, "auto", &format!("compression = '{ours}'"), far.address("main"));
            let (mut client, mut server) = (near.connect(), broker.accept());
            client.send("hello\n");
            assert_eq!((server.until_reset(), client.until_reset()), (vec![], vec![]));
            far.logged(&[
                "reason=decompression",
                &format!("looks like {ours}, but this leg expects {theirs}"),
            ]);
        }
    }
}

#[test]
fn a_dictionary_shrinks_messages_that_are_kept_apart_and_must_match() {
    let (folder, broker) = (Folder::new(), Broker::new());
    for seed in [1, 2] {
        folder.write("sample", orders(seed, 1000));
        folder.run(&format!("train sample -o {seed}.dict"), b"").succeeded();
    }
    let link = |dictionary: &str| format!("compression = 'zstd'\nhistory = 'message'\n{dictionary}");
    let [first, second, none] = ["dictionary = '1.dict'", "dictionary = '2.dict'", ""].map(link);
    let [near, _far] = pair(&folder, "lines", [&first, &first], &broker);
    let (mut client, mut server, data) = (near.connect(), broker.accept(), orders(3, 500));
    client.send(&data);
    drop(client);
    assert_same(&server.until_end(), &data);
    drop(server);
    assert!(field(&near.logged(&["reason=orderly"]), "to_broker") < data.len() * 6 / 10);

    for links in [[&first, &second], [&first, &none], [&none, &first]] {
        let [near, far] = pair(&folder, "lines", links.map(String::as_str), &broker);
        let (mut client, mut server) = (near.connect(), broker.accept());
        client.send("hello\n");
        assert_eq!(server.until_reset(), b"");
        far.logged(&["reason=decompression", "the same `dictionary`"]);
    }
}

#[test]
fn batch_gathers_messages_but_holds_neither_a_full_buffer_nor_an_end() {
    let (zipwire, broker) = Zipwire::with_broker("batch = '1h'");
    let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
    server.send(vec![0; 1 << 20]);
    client.expect(vec![0; 900 << 10]);
    for _ in 0..100 {
        server.send("tick\n");
        thread::sleep(std::time::Duration::from_millis(1));
    }
    drop(server);
    assert_same(&client.until_end(), &[vec![0; 124 << 10], b"tick\n".repeat(100)].concat());

    let (zipwire, broker) = Zipwire::with_broker("batch = '300ms'");
    let (mut client, mut server) = (Deflating::new(zipwire.connect()), broker.accept());
    for _ in 0..100 {
        server.send("tick\n");
        thread::sleep(std::time::Duration::from_millis(1));
    }
    // A flush for each would cost over 600 bytes.
    assert!(client.cost_of(b"tick\n".repeat(100)) < 300);
}

#[test]
fn batch_holds_messages_only_after_the_opening_exchange() {
    let broker = Broker::new();
    let keys = "protocol = 'length32'\ncompression = 'none'\nbatch = '1h'";
    let config = port("main", keys, broker.address, "batch = '1h'");
    let zipwire = Zipwire::start(&Folder::new(), &format!("[admin]\nlisten = '127.0.0.1:0'\n{config}"));
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    let message = b"\0\0\0\x02hi";
    for _ in 0..OPENING_MESSAGE_COUNT {
        client.send(&message[..5]);
        client.send(&message[5..]);
        server.expect(message);
        server.send(message);
        client.expect(message);
    }
    for (socket, direction) in [(&mut client, "to_broker"), (&mut server, "to_client")] {
        socket.send(message);
        let count = OPENING_MESSAGE_COUNT + 1;
        zipwire.shows(&format!(r#"zipwire_messages_total{{port="main",direction="{direction}"}} {count}"#));
    }
    for socket in [&client, &server] {
        socket.set_read_timeout(Some(std::time::Duration::from_millis(100))).unwrap();
        assert_eq!(socket.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}

#[test]
fn a_tls_link_that_is_cut_between_records_is_no_clean_end() {
    let (folder, broker, middlebox) = (Folder::new(), Broker::new(), Broker::new());
    for codec in ["none", "zstd"] {
        for victim in [0, 1] {
            let [client_link, server_link] =
                [CLIENT, SERVER].map(|tls| format!("compression = '{codec}'\n{tls}"));
            let far = far_end(&folder, "lines", &server_link, broker.address);
            let near = near_end(&folder, "lines", &client_link, middlebox.address);
            let (mut client, links) = (near.connect(), [middlebox.accept(), far.connect()]);
            for (from, to) in [(0, 1), (1, 0)] {
                let [mut from, mut to] = [from, to].map(|end| links[end].try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
            let mut server = broker.accept();
            client.send("ping\n");
            server.expect("ping\n");
            server.send("pong\n");
            client.expect("pong\n");
            half_close(&links[victim]);
            assert_eq!([client, server][victim].until_reset(), b"");
            [near, far][victim].logged(&["reason=tls", "close_notify"]);
        }
    }
}
