//! SIGHUP at either end.

use std::net::TcpStream;

use crate::support::*;

#[test]
fn ports_come_and_go_within_one_tunnel() {
    let (tunnel, echo) = (Tunnelled::new("", ""), Broker::new().echo());
    let (mut client, mut server) = tunnel.connect();
    tunnel.hub.reload(&(listening("") + &offering("New", "sites", "", echo)));
    tunnel.site.change("[[port]]", &(using("added", "hq", "broker.service = 'new'") + "[[port]]"));
    connect(tunnel.site.address("added")).echoes("added");
    assert_refused(tunnel.site.address("main"));
    client.send("still open");
    server.expect("still open");
    assert_eq!(tunnel.site.lines(&["tunnel up"]).len(), 1);
}

#[test]
fn new_peers_end_the_streams_that_they_reject() {
    let tunnel = Tunnelled::with("", "", ["", "peers = ['zipwire client']"]);
    let (mut client, mut server) = tunnel.connect();
    tunnel.hub.change("'zipwire client'", "'another'");
    assert_eq!((client.until_reset(), server.until_reset()), (vec![], vec![]));
    tunnel.site.logged(&["reason=denied", "no longer in `peers`"]);
    assert_refused(tunnel.site.address("main"));
}

#[test]
fn new_settings_at_either_end_make_a_fresh_tunnel_and_refuse_no_client() {
    let tunnel = Tunnelled::new("history = 'shared'", "");
    let mut open = vec![tunnel.connect()];
    for (end, history) in [(&tunnel.site, "names"), (&tunnel.hub, "message")] {
        end.change("'shared'", &format!("'{history}'"));
        open.extend((0..20).map(|_| tunnel.connect()));
        tunnel.site.logged(&["tunnel up", &format!("history {history}")]);
    }
    tunnel.relay.kill();
    for (mut client, mut server) in open {
        client.send("still open");
        server.expect("still open");
    }
    tunnel.hub.logged_times(2, &["tunnel closed"]);
}

#[test]
fn tunnels_are_added_and_removed_while_their_streams_carry_on() {
    let echo = Broker::new().echo();
    let plain = port("main", "compression = 'none'", echo, "");
    let [site, hub] = [(); 2].map(|()| Zipwire::start(&Folder::new(), &plain));
    let mut clients = vec![site.connect()];
    hub.reload(&(listening("") + &offering("main", "sites", "", echo)));
    site.reload(&(dialling(hub.tunnel_address(), "") + &using("main", "hq", "")));
    clients.push(site.connect());
    clients[1].echoes("added");

    hub.reload(&plain);
    assert!(TcpStream::connect(hub.tunnel_address()).is_err());
    site.reload(&plain);
    clients.push(site.connect());
    clients.into_iter().for_each(|mut client| client.echoes("removed"));
    for end in [site, hub] {
        end.logged(&["reason=orderly", "tunnel="]);
        end.logged(&["tunnel closed"]);
    }
}
