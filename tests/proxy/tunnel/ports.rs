//! A port's own settings, at either end of a tunnel.

use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// With `keys` on the site's port and then on the hub's. The last is the end that has them.
fn at_each_end(keys: &str, both: &str, test: impl Fn(&Tunnelled, &Zipwire)) {
    let keys = format!("{keys}\n{both}");
    let tunnel = Tunnelled::with(ADMIN, "", [&keys, both]);
    test(&tunnel, &tunnel.site);
    let tunnel = Tunnelled::with(ADMIN, "", [both, &keys]);
    test(&tunnel, &tunnel.hub);
}

#[test]
fn allow_and_the_brokers_proxy_header_see_the_client_that_a_proxy_header_names() {
    let (allow, trust, tell) =
        ("allow = '192.0.2.0/24'\n", "proxy_protocol = '127.0.0.1'\n", "broker.proxy_protocol = 'v1'\n");
    for is_at_site in [true, false] {
        let [at_site, at_hub] = if is_at_site { [allow, ""] } else { ["", allow] };
        let tunnel = Tunnelled::with("", "", [&format!("{at_site}{trust}"), &format!("{at_hub}{tell}")]);
        let judge = if is_at_site { &tunnel.site } else { &tunnel.hub };
        let visit = |header: &str| {
            let mut client = tunnel.site.connect();
            client.send(header);
            client
        };
        assert_eq!(visit("PROXY TCP6 2001:db8::1 2001:db8::2 1 2\r\n").until_reset(), b"");
        for end in [judge, &tunnel.site] {
            end.logged(&["reason=denied", "client=[2001:db8::1]:1", "`allow`"]);
        }
        let hello = "PROXY TCP4 192.0.2.7 192.0.2.9 1 2\r\nhello";
        let (mut client, mut server) = (visit(hello), tunnel.broker.accept());
        server.expect(hello);
        judge.change("192.0.2.0/24", "192.0.2.1");
        assert_eq!((client.until_reset(), server.until_reset()), (vec![], vec![]));
    }
}

#[test]
fn max_connections_refuses_one_more_and_frees_its_place() {
    at_each_end("max_connections = 1", "", |tunnel, end| {
        let first = tunnel.connect();
        assert_refused(tunnel.site.address("main"));
        tunnel.site.logged(&["reason=max_connections"]);
        drop(first);
        end.shows(r#"zipwire_connections_open{port="main"} 0"#);
        let (mut client, mut server) = tunnel.connect();
        client.send("next");
        server.expect("next");
    });
}

#[test]
fn a_message_past_max_message_resets_its_stream_alone_after_what_came_before() {
    at_each_end("max_message = '1KiB'", "protocol = 'length32'", |tunnel, _| {
        let ((mut client, mut server), mut other) = (tunnel.connect(), tunnel.connect());
        client.send(b"\0\0\0\x01a\0\0\x10\0b");
        assert_eq!((server.until_reset(), client.until_reset()), (b"\0\0\0\x01a".into(), vec![]));
        for end in [&tunnel.site, &tunnel.hub] {
            end.logged(&["closed", "max_message"]);
        }
        other.0.send(b"\0\0\0\x01c");
        other.1.expect(b"\0\0\0\x01c");
    });
}

#[test]
fn a_timeout_resets_both_peers_and_both_ends_name_it() {
    for timeout in ["idle", "first_message", "half_close"] {
        at_each_end(&format!("timeouts.{timeout} = '500ms'"), "protocol = 'lines'", |tunnel, _| {
            let (mut client, _server) = tunnel.connect();
            if timeout == "half_close" {
                half_close(&client);
            }
            assert_eq!(client.until_reset(), b"");
            for end in [&tunnel.site, &tunnel.hub] {
                end.logged(&["reason=timeout", timeout]);
            }
        });
    }
}

#[test]
fn a_broker_that_is_down_resets_the_client_with_the_cause() {
    let (tunnel, (_down, address)) = (Tunnelled::new("", ""), closed_port());
    tunnel.hub.change(&tunnel.broker.address.to_string(), &address.to_string());
    assert_refused(tunnel.site.address("main"));
    tunnel.site.logged(&["reason=connect", "leg=broker", "at=other_end", "refused"]);
}

#[test]
fn a_sender_that_has_finished_loses_nothing_to_a_clock_or_by_vanishing() {
    let keys = "timeouts = { half_close = '1s', idle = '1s', keepalive = '2s' }";
    let tunnel = Tunnelled::with("", "", [&format!("{keys}\ncompression = 'deflate'"), keys]);
    let leaves: [fn(&TcpStream); 3] =
        [|_| (), |client| rustix::net::connect_unspec(client).unwrap(), |client| cut_off(client)];
    // The rest waits in the far kernel, then in the tunnel too, then at the near end too.
    let cases = [1 << 20, 5 << 20, 40 << 20].map(|len| {
        let data = deflated(vec![0; len]);
        (data, len)
    });
    let cases = cases.map(|(data, len)| {
        leaves.map(|leave| {
            let (mut client, server) = tunnel.connect();
            client.send(&data);
            half_close(&client);
            leave(&client);
            (client, server, len)
        })
    });
    sleep(Duration::from_secs(7));
    thread::scope(|scope| {
        for (client, mut server, len) in cases.into_iter().flatten() {
            scope.spawn(move || (assert_same(&server.until_end(), &vec![0; len]), client));
        }
    });
}

#[test]
fn heartbeats_to_a_broker_that_has_left_do_not_cost_a_slow_client_its_data() {
    let tunnel = Tunnelled::new("", "");
    let ((mut client, mut server), data) = (tunnel.connect(), noise(1, 1 << 20));
    server.send(&data);
    drop(server);
    for _ in 0..12 {
        sleep(Duration::from_secs(1));
        client.send("ping");
    }
    client.expect(&data);
}

#[test]
fn a_reply_that_the_client_did_not_wait_for_is_orderly_at_neither_end() {
    let tunnel = Tunnelled::new("", "");
    let (mut client, mut server) = tunnel.connect();
    client.send("request");
    drop(client);
    assert_eq!(server.until_end(), b"request");
    server.send([0; 50]);
    drop(server);
    for end in [&tunnel.site, &tunnel.hub] {
        assert_contains(&end.logged(&["closed"]), &["reason=reset", "leg=client"]);
    }
}

#[test]
fn a_publisher_that_never_reads_still_learns_that_its_broker_has_gone() {
    let tunnel = Tunnelled::new("", "");
    let (mut client, mut server) = tunnel.connect();
    fill(&mut server);
    reset(server);
    eventually("the reset", || std::io::Write::write_all(&mut client, &[7; 1000]).err());
    tunnel.site.logged(&["reason=reset", "leg=broker"]);
}

#[test]
fn what_came_before_a_decompression_error_arrives_and_then_a_reset() {
    let tunnel = Tunnelled::with("", "", ["compression = 'deflate'", ""]);
    let ((mut client, mut server), data) = (tunnel.connect(), orders(1, 10_000));
    client.send([&deflated(&data)[..], GARBAGE].concat());
    assert_eq!(client.until_reset(), b"");
    assert_same(&server.until_reset(), &data);
    tunnel.hub.logged(&["reason=decompression", "at=other_end"]);
}

#[test]
fn both_ends_profile_and_count_the_same_messages() {
    let keys = "protocol = 'lines'\nprofile = { dir = 'profiles', sample = 1 }";
    let (tunnel, data) = (Tunnelled::with(ADMIN, "", [keys; 2]), orders(1, 1000));
    let (mut client, mut server) = tunnel.connect();
    client.send(&data);
    server.expect(&data);
    let mut ends =
        [(tunnel.site, "hq", "sent", "localhost"), (tunnel.hub, "sites", "received", "zipwire client")];
    for (end, name, way, peer) in &ends {
        let label = format!("tunnel={name:?}");
        end.shows(r#"zipwire_messages_total{port="main",direction="to_broker"} 1000"#);
        end.shows(&format!(
            "zipwire_tunnel_bytes_total{{{label},direction={way:?},form=\"plain\"}} {}",
            data.len()
        ));
        end.shows(&format!("zipwire_tunnels{{{label},state=\"up\"}} 1"));
        end.shows(&format!("zipwire_tunnel_streams_open{{{label}}} 1"));
        let status: Value =
            serde_json::from_str(end.get("/status.json").split_once("\r\n\r\n").unwrap().1).unwrap();
        let (shown, site) = (&status["tunnels"][0], &status["tunnels"][0]["sites"][0]);
        assert_eq!(json!([shown["name"], site["up"], site["streams"]]), json!([name, true, 1]));
        assert_contains(site["peer"].as_str().unwrap(), &[peer]);
        assert!((1..data.len() as u64).contains(&shown[way]["link"].as_u64().unwrap()));
    }
    tunnel.relay.kill();
    drop((client, server));
    for (end, name, ..) in &ends {
        end.shows(&format!("zipwire_tunnel_events_total{{tunnel={name:?},event=\"resumed\"}} 1"));
    }
    for (end, ..) in &mut ends {
        end.signal(Signal::TERM);
        assert_eq!(end.exit_code(), Some(0));
        let shown = end.folder.run("profile show --json profiles --direction to_broker", b"").succeeded();
        let shown: Value = serde_json::from_slice(&shown).unwrap();
        assert_eq!(json!([shown["messages"], shown["fields"]["id"]["mean"]]), json!([1000, 499.5]));
    }
}
