//! A broker's fault is current while it lasts, and no longer.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const PLAIN: &str = "compression = 'none'\n";
const MQTT: &str = "protocol = 'mqtt'\n";
const MQTT_CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\x3c\0\0";
const TLS_HINT: &str = "the broker speaks TLS, but this leg does not: set `broker.tls`";
/// Longer than the interval between probes.
const OBSERVATION_PERIOD: Duration = Duration::from_secs(7);

fn start_zipwire(config: &str) -> Zipwire {
    Zipwire::start(&Folder::new(), &format!("{ADMIN}{config}"))
}

/// A site, the relay that carries its link, and its hub.
fn start_tunnel(broker: SocketAddr, keys: &str) -> (Zipwire, Relay, Zipwire) {
    let hub = start_zipwire(&(listening("heartbeat = false") + &offering("main", "sites", keys, broker)));
    let relay = Relay::to(hub.tunnel_address());
    let site = start_zipwire(&(dialling(relay.address, "heartbeat = false") + &using("main", "hq", keys)));
    site.logged(&["tunnel up"]);
    (site, relay, hub)
}

fn start_broker(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let (Broker { address, listener }, serve) = (Broker::new(), Arc::new(serve));
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(socket));
        }
    });
    address
}

fn start_tls_only_broker() -> Zipwire {
    start_zipwire(&port("main", &format!("{PLAIN}{TLS}"), Broker::new().echo(), ""))
}

fn discard_input(mut socket: TcpStream) {
    let _ = io::copy(&mut socket, &mut io::sink());
}

/// Sends `request`, and waits for the connection to end in any way.
fn send_until_closed(zipwire: &Zipwire, request: &[u8]) {
    if let Ok(mut client) = TcpStream::connect(zipwire.address("main")) {
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let _ = client.write_all(request);
        discard_input(client);
    }
}

fn get_current_faults(zipwire: &Zipwire) -> Vec<Value> {
    let status = zipwire.get_status();
    let faults = status["ports"][0]["faults"].as_array().unwrap();
    faults.iter().filter(|fault| fault["current"] == true).cloned().collect()
}

#[track_caller]
fn wait_for_fault(zipwire: &Zipwire, cause: &str) -> Value {
    eventually(&format!("a current fault with {cause:?}"), || {
        get_current_faults(zipwire).into_iter().find(|fault| fault["cause"].as_str().unwrap().contains(cause))
    })
}

#[track_caller]
fn wait_for_repair(zipwire: &Zipwire) {
    eventually("no current fault", || get_current_faults(zipwire).is_empty().then_some(()));
}

fn run_check(config: &str) -> Outcome {
    let directory = Folder::new();
    directory.write("checked.toml", config);
    directory.run("check --connect -c checked.toml", b"")
}

#[test]
fn a_restarted_broker_is_repaired_with_no_client_and_then_no_longer_probed() {
    let (broker, address) = closed_port();
    let zipwire = start_zipwire(&port("main", PLAIN, address, ""));
    send_until_closed(&zipwire, b"hello");
    assert_eq!(wait_for_fault(&zipwire, "refused")["peer"], Value::Null);
    broker.listen(8).unwrap();
    wait_for_repair(&zipwire);
    assert_eq!(TcpStream::from(broker.accept().unwrap().0).until_end(), b"");
    broker.set_read_timeout(Some(OBSERVATION_PERIOD)).unwrap();
    assert_eq!(broker.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_reload_repairs_the_fault_only_if_the_new_address_works() {
    let [(_first, first), (_second, second)] = [closed_port(), closed_port()];
    let zipwire = start_zipwire(&port("main", PLAIN, first, ""));
    send_until_closed(&zipwire, b"hello");
    wait_for_fault(&zipwire, &first.to_string());
    zipwire.change(&first.to_string(), &second.to_string());
    wait_for_fault(&zipwire, &second.to_string());
    zipwire.change(&second.to_string(), &Broker::new().echo().to_string());
    wait_for_repair(&zipwire);
}

#[test]
fn a_stream_that_only_sends_repairs_a_site_which_spends_nothing_while_idle() {
    let (broker, address) = closed_port();
    let (site, relay, hub) = start_tunnel(address, "");
    send_until_closed(&site, b"hello");
    assert_eq!(wait_for_fault(&hub, "refused")["peer"], "zipwire client");
    assert_eq!(wait_for_fault(&site, "refused")["peer"], site.get_status()["tunnels"][0]["sites"][0]["peer"]);
    broker.listen(8).unwrap();
    wait_for_repair(&hub);
    let link_bytes = relay.bytes();
    thread::sleep(OBSERVATION_PERIOD);
    assert_eq!(relay.bytes(), link_bytes);
    let mut client = site.connect();
    client.send("reading");
    wait_for_repair(&site);
}

#[test]
fn a_port_whose_tunnel_was_down_is_repaired_with_the_tunnel() {
    let hub = start_zipwire(&(listening("") + &offering("main", "sites", "", Broker::new().echo())));
    let relay = Relay::to(hub.tunnel_address());
    let target = relay.target.lock().unwrap().take();
    let site =
        start_zipwire(&(dialling(relay.address, "") + &using("main", "hq", "timeouts.connect = '100ms'")));
    send_until_closed(&site, b"hello");
    wait_for_fault(&site, "was down");
    *relay.target.lock().unwrap() = target;
    wait_for_repair(&site);
}

#[test]
fn a_broker_that_closes_at_once_is_a_fault_at_both_ends_until_it_serves() {
    for close in [drop, reset] {
        let is_serving = Arc::new(AtomicBool::new(false));
        let broker = start_broker({
            let is_serving = is_serving.clone();
            move |socket| if is_serving.load(Relaxed) { discard_input(socket) } else { close(socket) }
        });
        let (site, _relay, hub) = start_tunnel(broker, "");
        eventually("the cause to reach the site", || {
            send_until_closed(&site, b"hello");
            site.lines(&["hung up at once", "at=other_end"]).pop()
        });
        assert_eq!(get_current_faults(&site).len(), 1);
        wait_for_fault(&hub, &broker.to_string());
        is_serving.store(true, Relaxed);
        wait_for_repair(&hub);
    }
}

#[test]
fn a_broker_that_closes_on_some_clients_is_no_fault_and_is_probed_at_a_bounded_rate() {
    let connection_count = Arc::new(AtomicUsize::new(0));
    let broker = start_broker({
        let connection_count = connection_count.clone();
        move |mut socket| {
            connection_count.fetch_add(1, Relaxed);
            socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
            let mut request = [0; 4];
            match socket.read_exact(&mut request).map(|()| &request) {
                Ok(b"ping") => socket.send("pong"),
                Ok(b"junk") => reset(socket),
                _ => {}
            }
        }
    });
    let zipwire = start_zipwire(&port("main", &format!("{PLAIN}protocol = 'raw'"), broker, ""));
    send_until_closed(&zipwire, b"ping");
    send_until_closed(&zipwire, b"data");
    send_until_closed(&zipwire, b"");
    assert_eq!(connection_count.load(Relaxed), 3);
    let start = std::time::Instant::now();
    (0..50).for_each(|_| send_until_closed(&zipwire, b"junk"));
    thread::sleep(OBSERVATION_PERIOD);
    let probe_count = connection_count.load(Relaxed) - 53;
    assert!((1..=1 + start.elapsed().as_secs() as usize / 5).contains(&probe_count), "{probe_count}");
    let faults = zipwire.get_status()["ports"][0]["faults"].to_string();
    assert!(!faults.contains("connect\""), "{faults}");
}

#[test]
fn a_dead_first_address_is_a_fault_until_it_is_up_or_removed() {
    let ((broker, first), second) = (closed_port(), Broker::new().echo());
    let config = port("main", PLAIN, "LIST", "").replace("'LIST'", &format!("['{first}', '{second}']"));
    let [repaired, reloaded] = [(); 2].map(|()| start_zipwire(&config));
    for zipwire in [&repaired, &reloaded] {
        zipwire.connect().echoes("hello");
        assert_eq!(wait_for_fault(zipwire, &first.to_string())["reason"], "failover");
    }
    reloaded.change(&format!("'{first}', "), "");
    wait_for_repair(&reloaded);
    thread::sleep(OBSERVATION_PERIOD);
    assert_eq!(get_current_faults(&repaired).len(), 1);
    broker.listen(8).unwrap();
    wait_for_repair(&repaired);
}

#[test]
fn a_tls_only_broker_fails_the_check_and_is_named_in_the_log_at_both_ends() {
    let broker = start_tls_only_broker();
    for keys in [MQTT, ""] {
        let (site, relay, hub) = start_tunnel(broker.address("main"), keys);
        hub.folder.run("check --connect", b"").failed(1, &[TLS_HINT]);
        run_check(&(dialling(relay.address, "") + &using("main", "hq", keys))).failed(1, &[TLS_HINT]);
        send_until_closed(&site, MQTT_CONNECT);
        hub.logged(&["WARN", TLS_HINT]);
        send_until_closed(&site, MQTT_CONNECT);
        site.logged(&["WARN", TLS_HINT]);
        wait_for_fault(&site, TLS_HINT);
        wait_for_fault(&hub, TLS_HINT);
        hub.change("broker.address", "broker.tls = { ca = 'certs/ca.pem' }\nbroker.address");
        wait_for_repair(&hub);
    }
}

#[test]
fn a_broker_that_accepts_both_tls_and_plaintext_passes_the_check() {
    let tls_broker = start_tls_only_broker();
    let tls_address = tls_broker.address("main");
    let broker = start_broker(move |socket| {
        let mut first_byte = [0];
        let _ = socket.peek(&mut first_byte);
        match first_byte {
            [0x16] => {
                let upstream = connect(tls_address);
                thread::scope(|scope| {
                    for (mut from, mut to) in [(&socket, &upstream), (&upstream, &socket)] {
                        scope.spawn(move || io::copy(&mut from, &mut to));
                    }
                });
            }
            [byte] if byte == MQTT_CONNECT[0] => discard_input(socket),
            _ => {}
        }
    });
    for keys in [MQTT, ""] {
        assert_contains(&run_check(&port("main", keys, broker, "")).text(), &["keeps the connection open"]);
    }
    // Its clients may do TLS themselves.
    run_check(&port("main", "protocol = 'raw'", tls_address, "")).succeeded();
}
