//! Streams outlive their link, and are reset when they can't.

use std::thread;

use crate::support::*;

#[test]
fn streams_carry_on_through_broken_links_with_no_byte_lost_or_repeated() {
    let tunnel = Tunnelled::new("history = 'shared'", "");
    let data = [orders(1, 20_000), noise(1, 1 << 20)].concat();
    thread::scope(|scope| {
        let (mut client, server) = tunnel.connect();
        scope.spawn(move || std::io::copy(&mut &server, &mut &server));
        for part in data.chunks(data.len() / 20) {
            let (mut writer, before) = (client.try_clone().unwrap(), tunnel.relay.bytes());
            scope.spawn(move || writer.send(part));
            eventually("traffic", || (tunnel.relay.bytes() > before).then_some(()));
            tunnel.relay.kill();
            client.expect(part);
        }
    });
    assert_eq!(tunnel.site.lines(&["tunnel up"]).len(), 1);
    tunnel.site.logged(&["tunnel resumed"]);
}

#[test]
fn a_link_that_goes_dead_is_replaced() {
    let tunnel = Tunnelled::new("resume = '1s'", "");
    let (mut client, mut server) = tunnel.connect();
    tunnel.relay.sockets.lock().unwrap().iter().for_each(cut_off);
    client.send("through the dark");
    server.expect("through the dark");
}

#[test]
fn past_resume_or_after_a_restart_every_stream_is_reset() {
    let tunnel = Tunnelled::new("resume = '500ms'\nheartbeat = '1s'", "timeouts.connect = '1s'");
    let (mut client, mut server) = tunnel.connect();
    *tunnel.relay.target.lock().unwrap() = None;
    tunnel.relay.kill();
    assert_eq!((client.until_reset(), server.until_reset()), (vec![], vec![]));
    for end in [&tunnel.site, &tunnel.hub] {
        end.logged(&["closed", "reason=tunnel", "not resumed"]);
    }
    assert_refused(tunnel.site.address("main"));
    tunnel.site.logged(&["reason=connect", "was down"]);

    let Tunnelled { site, hub, relay, broker } = Tunnelled::new("", "");
    let (mut client, _server) = (site.connect(), broker.accept());
    let successor = Zipwire::spawn(&hub.folder, hub.folder.command("run"));
    *relay.target.lock().unwrap() = Some(successor.tunnel_address());
    drop(hub);
    assert_eq!(client.until_reset(), b"");
    site.logged(&["closed", "reason=tunnel", "restarted"]);
    site.connect().send("anew");
    broker.accept().expect("anew");
}

#[test]
fn with_a_list_new_streams_go_to_the_next_address_while_the_old_ones_wait_for_theirs() {
    let (brokers, (_closed, nobody)) = ([Broker::new(), Broker::new()], closed_port());
    let [first, second] =
        brokers.each_ref().map(|broker| listening("") + &offering("main", "sites", "", broker.address));
    // With one key they would be replicas, and the second would forward the link.
    let site_directory = Folder::new();
    let hubs =
        [Zipwire::start(&Folder::new(), &first), Zipwire::start_with_new_key(&second, &site_directory)];
    let relay = Relay::to(hubs[0].tunnel_address());
    let list = format!("['{nobody}', '{}', '{}']", relay.address, hubs[1].tunnel_address());
    let site = dialling(nobody, "").replace(&format!("'{nobody}'"), &list) + &using("main", "hq", "");
    let site = Zipwire::start(&site_directory, &site);
    let (mut client, mut server) = (site.connect(), brokers[0].accept());

    *relay.target.lock().unwrap() = None;
    relay.kill();
    hubs[1].logged(&["tunnel up"]);
    site.connect().send("to the second");
    brokers[1].accept().expect("to the second");
    client.send("to the first");
    *relay.target.lock().unwrap() = Some(hubs[0].tunnel_address());
    server.expect("to the first");
}

#[test]
fn a_client_that_comes_while_the_link_is_down_is_served_when_it_is_back() {
    let tunnel = Tunnelled::new("", "timeouts.connect = '1m'");
    let hub = tunnel.relay.target.lock().unwrap().take();
    tunnel.relay.kill();
    tunnel.site.logged(&["cannot reach"]);
    let mut client = tunnel.site.connect();
    client.send("patient");
    *tunnel.relay.target.lock().unwrap() = hub;
    tunnel.broker.accept().expect("patient");
}
