//! RabbitMQ resets its socket after AMQP's closing handshake, and that is an orderly close.

use std::net::TcpStream;

use crate::support::*;

const GREETING: &[u8] = b"AMQP\0\0\x09\x01";
const CLOSE: &[u8] = b"\x01\0\0\0\0\0\x0b\0\x0a\0\x32\0\xc8\0\0\0\0\0\xce";
const CLOSE_OK: &[u8] = b"\x01\0\0\0\0\0\x04\0\x0a\0\x33\xce";
const CHANNEL_CLOSE_OK: &[u8] = b"\x01\0\x01\0\0\0\x04\0\x14\0\x29\xce";
const HEARTBEAT: &[u8] = b"\x08\0\0\0\0\0\0\xce";

const PROTOCOL: &str = "protocol = 'amqp'";

/// Runs `exchange` with a client's and a broker's socket on a plain port, a pair and a tunnel.
/// Every zipwire must then log `reason`.
fn assert_close_reason(reason: &str, exchange: impl Fn(TcpStream, TcpStream)) {
    let check = |proxies: &[&Zipwire], broker: &Broker| {
        let (mut client, mut server) = (proxies[0].connect(), broker.accept());
        pass_frame(&mut client, &mut server, GREETING);
        exchange(client, server);
        for proxy in proxies {
            assert_contains(&proxy.logged(&["closed", "reason="]), &[&format!("reason={reason}")]);
        }
    };
    let plain_keys = format!("{PROTOCOL}\ncompression = 'none'");
    let (plain, broker) = Zipwire::with_broker(&plain_keys);
    check(&[&plain], &broker);

    let (far, broker) = Zipwire::with_broker(PROTOCOL);
    let near_config = port("main", &plain_keys, far.address("main"), "compression = 'deflate'");
    check(&[&Zipwire::start(&Folder::new(), &near_config), &far], &broker);

    let tunnel = Tunnelled::new("", PROTOCOL);
    check(&[&tunnel.site, &tunnel.hub], &tunnel.broker);
}

fn pass_frame(sender: &mut TcpStream, receiver: &mut TcpStream, frame: &[u8]) {
    sender.send(frame);
    receiver.expect(frame);
}

#[test]
fn a_reset_after_the_closing_handshake_is_orderly() {
    for (is_client_closing, is_client_resetting) in
        [(true, false), (false, false), (true, true), (false, true)]
    {
        assert_close_reason("orderly", |client, server| {
            let mut sockets = [client, server];
            let [closing, answering] = sockets
                .get_disjoint_mut([usize::from(!is_client_closing), usize::from(is_client_closing)])
                .unwrap();
            pass_frame(closing, answering, CLOSE);
            pass_frame(closing, answering, HEARTBEAT);
            pass_frame(answering, closing, CLOSE_OK);
            sockets.rotate_left(usize::from(!is_client_resetting));
            let [resetting, mut remaining] = sockets;
            reset(resetting);
            assert_eq!(remaining.until_end(), b"");
        });
    }
}

#[test]
fn a_reset_directly_behind_close_ok_is_orderly() {
    assert_close_reason("orderly", |mut client, mut server| {
        pass_frame(&mut client, &mut server, CLOSE);
        server.send(CLOSE_OK);
        reset(server);
        assert_eq!(client.until_end(), CLOSE_OK);
    });
}

#[test]
fn a_reset_at_any_other_time_is_a_reset() {
    let trailing_frame = [CLOSE, CHANNEL_CLOSE_OK].concat();
    let trailing_bytes = [CLOSE_OK, &CHANNEL_CLOSE_OK[..11]].concat();
    for (from_client, from_broker) in [
        (CLOSE, &b""[..]),
        (b"", CLOSE),
        (b"", CLOSE_OK),
        (CLOSE, CHANNEL_CLOSE_OK),
        (CLOSE, &CLOSE_OK[..11]),
        (CLOSE, &trailing_bytes),
        (&trailing_frame, CLOSE_OK),
    ] {
        assert_close_reason("reset", |mut client, mut server| {
            pass_frame(&mut client, &mut server, from_client);
            pass_frame(&mut server, &mut client, from_broker);
            reset(server);
            assert_eq!(client.until_reset(), b"");
        });
    }
}

#[test]
fn data_that_the_broker_can_no_longer_receive_makes_it_a_reset() {
    assert_close_reason("reset", |mut client, mut server| {
        pass_frame(&mut client, &mut server, CLOSE);
        server.send(CLOSE_OK);
        reset(server);
        assert_eq!(client.until_end(), CLOSE_OK);
        client.send(CHANNEL_CLOSE_OK);
        // A FIN that overtook the reset would end the near end of a pair in order, as it would direct TCP.
        eventually("the reset", || client.take_error().unwrap());
    });
}

#[test]
fn a_client_that_stays_after_the_broker_s_reset_times_out() {
    let (zipwire, broker) =
        Zipwire::with_broker(&format!("{PROTOCOL}\ncompression = 'none'\ntimeouts.half_close = '100ms'"));
    let (mut client, mut server) = (zipwire.connect(), broker.accept());
    pass_frame(&mut server, &mut client, CLOSE);
    pass_frame(&mut client, &mut server, CLOSE_OK);
    reset(server);
    zipwire.logged(&["reason=timeout", "half_close"]);
}
