//! Several hubs with the same certificates, behind a relay that stands for a load balancer.

use rustix::process::Signal;

use crate::support::*;

fn start_hub(broker: &Broker) -> Zipwire {
    Zipwire::start(&Folder::new(), &(listening("") + &offering("main", "sites", "", broker.address)))
}

fn move_link(relay: &Relay, hub: &Zipwire) {
    *relay.target.lock().unwrap() = Some(hub.tunnel_address());
    relay.kill();
}

#[test]
fn a_link_that_reaches_another_replica_is_forwarded_and_survives_that_replica() {
    let tunnel = Tunnelled::new("", "");
    let (mut client, mut server) = tunnel.connect();
    let mut others = [(); 2].map(|()| start_hub(&tunnel.broker));
    move_link(&tunnel.relay, &others[0]);
    client.send("through the first");
    server.expect("through the first");
    others[0].logged(&["forwarding a link", &format!("replica={}", tunnel.hub.tunnel_address())]);

    *tunnel.relay.target.lock().unwrap() = Some(others[1].tunnel_address());
    others[0].signal(Signal::TERM);
    assert_eq!(others[0].exit_code(), Some(0));
    server.send("through the second");
    client.expect("through the second");
    assert_eq!(tunnel.site.lines(&["tunnel up"]).len(), 1);
}

fn start_site(relays: &[Relay; 2]) -> Zipwire {
    let [first, second] = relays.each_ref().map(|relay| relay.address);
    let tunnel = dialling(first, "").replace(&format!("'{first}'"), &format!("['{first}', '{second}']"));
    Zipwire::start(&Folder::new(), &(tunnel + &using("main", "hq", "")))
}

#[test]
fn a_link_through_a_second_load_balancer_is_forwarded() {
    let broker = Broker::new();
    let hubs = [(); 2].map(|()| start_hub(&broker));
    let relays = hubs.each_ref().map(|hub| Relay::to(hub.tunnel_address()));
    let site = start_site(&relays);
    let (mut client, mut server) = (site.connect(), broker.accept());
    *relays[0].target.lock().unwrap() = None;
    relays[0].kill();
    client.send("forwarded");
    server.expect("forwarded");
}

#[test]
fn raced_addresses_of_one_hub_never_resume_each_other_s_tunnel() {
    let broker = Broker::new();
    let hub = start_hub(&broker);
    let relays = [(); 2].map(|()| Relay::to(hub.tunnel_address()));
    let [first_gate, second_gate] = relays.each_ref().map(|relay| relay.hello_gate.lock().unwrap());
    let site = start_site(&relays);
    hub.logged_times(2, &["tunnel up"]);
    drop(first_gate);
    let (mut client, mut server) = (site.connect(), broker.accept());
    drop(second_gate);
    client.send("one");
    server.expect("one");
    relays[0].kill();
    client.send("two");
    server.expect("two");
}

#[test]
fn a_replica_with_another_key_does_not_end_the_resumption() {
    let (broker, site_directory) = (Broker::new(), Folder::new());
    let config = listening("") + &offering("main", "sites", "", broker.address);
    let (hub, other) = (start_hub(&broker), Zipwire::start_with_new_key(&config, &site_directory));
    let relay = Relay::to(hub.tunnel_address());
    let site = Zipwire::start(&site_directory, &(dialling(relay.address, "") + &using("main", "hq", "")));
    let (mut client, mut server) = (site.connect(), broker.accept());
    *relay.next_target.lock().unwrap() = Some(other.tunnel_address());
    relay.kill();
    client.send("resumed");
    server.expect("resumed");
    other.logged(&["tunnel up"]);
}

#[test]
fn while_its_replica_is_frozen_old_streams_wait_and_new_ones_use_another() {
    let (tunnel, other_broker) = (Tunnelled::new("", ""), Broker::new());
    let ((mut client, mut server), other) = (tunnel.connect(), start_hub(&other_broker));
    tunnel.hub.signal(Signal::STOP);
    move_link(&tunnel.relay, &other);
    other.logged(&["cannot forward a link"]);
    tunnel.site.connect().send("new");
    other_broker.accept().expect("new");
    tunnel.hub.signal(Signal::CONT);
    client.send("old");
    server.expect("old");
}

#[test]
fn after_a_crash_a_site_makes_one_handshake() {
    let Tunnelled { site, hub, relay, broker } = Tunnelled::new("", "");
    let (mut client, _server) = (site.connect(), broker.accept());
    let successor = start_hub(&broker);
    *relay.target.lock().unwrap() = None;
    drop(hub);
    site.logged(&["cannot reach"]);
    relay.sockets.lock().unwrap().clear();
    *relay.target.lock().unwrap() = Some(successor.tunnel_address());
    assert_eq!(client.until_reset(), b"");
    site.connect().send("anew");
    broker.accept().expect("anew");
    // The relay has two sockets for each link.
    assert_eq!(relay.sockets.lock().unwrap().len(), 2);
}

#[test]
fn a_client_is_reset_when_nothing_listens_at_the_hub_s_address() {
    let (_socket, address) = closed_port();
    let site = Zipwire::start(&Folder::new(), &(dialling(address, "") + &using("main", "hq", "")));
    assert_refused(site.address("main"));
    site.logged(&["reason=connect", "its other end refused", "Connection refused"]);
}
