//! SIGTERM at either end.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn after_sigterm_new_streams_take_a_fresh_tunnel_while_the_old_ones_drain() {
    let mut tunnel = Tunnelled::new("", "");
    let (mut old_client, mut old_server) = tunnel.connect();
    let successor = Zipwire::spawn(&tunnel.hub.folder, tunnel.hub.folder.command("run"));
    *tunnel.relay.target.lock().unwrap() = Some(successor.tunnel_address());
    tunnel.hub.signal(Signal::TERM);
    eventually("a stream on the fresh tunnel", || {
        let (mut client, mut server) = tunnel.connect();
        client.send("new");
        server.expect("new");
        successor.lines(&["reason=orderly"]).pop()
    });
    old_client.send("old");
    old_server.expect("old");
    drop((old_client, old_server));
    assert_eq!(tunnel.hub.exit_code(), Some(0));
    tunnel.site.logged(&["tunnel closed"]);
    assert_eq!(tunnel.site.lines(&["WARN"]), [""; 0]);
}

/// Runs `test` with each end as the one that stops.
fn at_each_end(
    drain: &str,
    port_keys: &str,
    test: impl Fn(&mut Zipwire, &Zipwire, [std::net::TcpStream; 2]),
) {
    for site_stops in [true, false] {
        let mut tunnel = Tunnelled::with(&format!("drain = '{drain}'\n"), "", [port_keys; 2]);
        let (mut client, mut server) = tunnel.connect();
        server.send("hello\n");
        client.expect("hello\n");
        match site_stops {
            true => test(&mut tunnel.site, &tunnel.hub, [client, server]),
            false => test(&mut tunnel.hub, &tunnel.site, [server, client]),
        }
    }
}

#[test]
fn open_streams_run_on_and_the_last_close_ends_the_process() {
    at_each_end("1h", "", |stopping, other, [mut near, mut far]| {
        stopping.signal(Signal::TERM);
        stopping.logged(&["draining"]);
        near.send("still");
        far.expect("still");
        far.send("here");
        near.expect("here");
        drop((near, far));
        assert_eq!(stopping.exit_code(), Some(0));
        other.logged(&["reason=orderly"]);
        other.logged(&["tunnel closed"]);
    });
}

#[test]
fn after_drain_a_quiet_stream_ends_in_order() {
    at_each_end("0s", "protocol = 'lines'", |stopping, other, ends| {
        stopping.signal(Signal::TERM);
        for mut end in ends {
            assert_eq!(end.until_end(), b"");
        }
        assert_eq!(stopping.exit_code(), Some(0));
        other.logged(&["tunnel closed"]);
    });
}

#[test]
fn data_that_a_shutdown_leaves_undelivered_resets_its_sender_and_its_reader() {
    for from_far in [true, false] {
        at_each_end("0s", "", |stopping, other, [near, far]| {
            let (mut sender, mut reader) = if from_far { (far, near) } else { (near, far) };
            let sent = fill(&mut sender);
            stopping.signal(Signal::TERM);
            assert_eq!(stopping.exit_code(), Some(0));
            assert!(reader.until_reset().len() < sent);
            eventually("the reset", || std::io::Write::write_all(&mut sender, b"more").err());
            stopping.logged(&["WARN", "closed", "reason=drain"]);
            other.logged(&["WARN", "closed", "reason=drain", "at=other_end"]);
        });
    }
}

#[test]
fn an_end_stops_though_the_other_answers_nothing() {
    at_each_end("0s", "", |stopping, other, _ends| {
        other.signal(Signal::STOP);
        stopping.signal(Signal::TERM);
        assert_eq!(stopping.exit_code(), Some(0));
        stopping.logged(&["WARN", "closed", "reason=drain"]);
    });
}

#[test]
fn what_has_crossed_whole_reaches_a_slow_reader_though_the_senders_end_has_gone() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut tunnel =
            Tunnelled::with(&format!("drain = '0s'\n{ADMIN}"), "resume = '500ms'\nheartbeat = '1s'", [""; 2]);
        let ((mut client, mut server), data) = (tunnel.connect(), noise(1, 1 << 20));
        client.send(&data);
        half_close(&client);
        let sample = r#"zipwire_bytes_total{port="main",direction="to_broker",leg="broker"}"#;
        tunnel.hub.shows(&format!("{sample} {}", data.len()));
        // Streams take turns, so this one's end has crossed by the time that another's data has.
        let mut other = tunnel.connect();
        other.0.send("later");
        other.1.expect("later");
        tunnel.site.signal(signal);
        tunnel.site.exit_code();
        tunnel.hub.shows(r#"zipwire_tunnel_streams_open{tunnel="sites"} 0"#);
        assert_same(&server.until_end(), &data);
    }
}
