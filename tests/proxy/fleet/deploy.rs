//! `capture`, `train --deploy`, and the dictionary's way to the sites.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use zipwire::codec::Dictionary;

use crate::support::*;

fn start_lines_hub(tunnel_keys: &str) -> Zipwire {
    Folder::create_hub(&format!("lines={}", start_echo_broker()), tunnel_keys).start()
}

/// Returns once the hub is sampling.
fn start_capture(hub: &Zipwire, arguments: &str) -> Child {
    let mut child = hub.folder.command(&format!("capture {arguments}")).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_contains(&line, &["Waiting"]);
    child
}

fn deploy_sample(hub: &Zipwire, sample: &[u8], options: &str) {
    hub.folder.write("sample", sample);
    hub.folder
        .run(&format!("train sample -o model.dict --force --deploy --yes {options}"), b"")
        .failed(0, &["has applied it"]);
}

/// Lines that no codec shortens much, so that the dictionary takes a while to cross.
fn create_large_sample(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..8000)
        .flat_map(|_| {
            format!("{{\"a\":{},\"b\":{},\"c\":{}}}\n", rng.u64(..), rng.u64(..), rng.u64(..)).into_bytes()
        })
        .collect()
}

#[test]
fn an_open_stream_switches_to_each_model_that_is_deployed() {
    // `auto` would use deflate on a busy machine.
    let hub = start_lines_hub("compression = 'predict'");
    let relay = Relay::to(hub.tunnel_address());
    let [site, fixed] = [("plant", &*format!("--address {}", relay.address)), ("fixed", "--static")]
        .map(|(name, options)| hub.start_site(name, options));
    let [mut client, mut fixed_client] = [&site, &fixed].map(|site| connect(site.address("lines")));
    let mut measure_cost = |seed| {
        let before = relay.bytes();
        client.echoes(orders(seed, 500));
        relay.bytes() - before
    };
    let capture = start_capture(&hub, "lines -o captured --count 500");
    let untrained_cost = measure_cost(1);
    assert!(capture.wait_with_output().unwrap().status.success());
    assert_eq!(hub.folder.read_text("captured").lines().count(), 500);
    assert!(!hub.folder.read_text("captured").contains("\"id\":0,"), "a first line may be a login");
    assert_eq!(hub.folder.path("captured").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    for (count, sample) in [(1, hub.folder.read("captured")), (2, orders(7, 1000))] {
        deploy_sample(&hub, &sample, "");
        [&site, &hub].iter().for_each(|end| end.logged_times(count, &["model changed", "trained"]));
        let cost = measure_cost(2);
        assert!(cost < untrained_cost / 2, "{cost} against {untrained_cost}");
    }
    fixed_client.echoes("a static site is sent nothing\n");
    assert_eq!(fixed.lines(&["dictionary"]).len() + fixed.lines(&["trained"]).len(), 0);
    assert_eq!([&site, &fixed].map(|site| site.lines(&["tunnel up"]).len()), [1, 1]);

    drop(client);
    let site = site.stop().start();
    site.logged(&["tunnel up", "trained"]);
    connect(site.address("lines")).echoes("the transfer is made once\n");
    assert_eq!(site.lines(&["received the hub's dictionary"]).len(), 0);
}

#[test]
fn a_transfer_resumes_after_either_end_restarts() {
    let hub = start_lines_hub("max_rate = '500kbit'");
    let relay = Relay::to(hub.tunnel_address());
    let site = hub.start_site("plant", &format!("--address {}", relay.address));
    deploy_sample(&hub, &create_large_sample(1), "--no-redact");
    let file_len = hub.folder.read("model.dict").len();
    let wait_for_bytes = |len| eventually("part of the transfer", || (relay.bytes() > len).then_some(()));
    wait_for_bytes(file_len / 4);
    connect(site.address("lines")).echoes("traffic goes first\n");
    let _hub = hub.kill().start();
    wait_for_bytes(file_len / 2);
    assert_eq!(site.lines(&["received the hub's dictionary"]).len(), 0);
    site.stop().start().logged(&["model changed", "trained"]);
    assert!(relay.bytes() < file_len * 5 / 4, "{} bytes for a file of {file_len}", relay.bytes());
}

#[test]
fn only_deploy_sends_a_dictionary() {
    let hub = start_lines_hub("");
    hub.folder.write("sample", orders(1, 1000));
    hub.folder.run("train sample -o own.dict", b"").succeeded();
    hub.change("[tunnel.tls]", "dictionary = 'own.dict'\n[tunnel.tls]");
    let site = hub.start_site("plant", "");
    connect(site.address("lines")).echoes("hello\n");
    let database = rusqlite::Connection::open(site.stop().path("config.state/state.db")).unwrap();
    let settings: String =
        database.query_one("SELECT settings FROM hub_settings", [], |row| row.get(0)).unwrap();
    assert_contains(&settings, &["\"dictionary\":null"]);
}

#[test]
fn deploy_redacts_shows_what_remains_and_asks() {
    let hub = Folder::create_hub("lines=mq:1", "");
    let lines = (0..1000)
        .map(|id| format!("{{\"id\":{id},\"password\":\"swordfish\",\"plant\":\"riverside\u{1b}\"}}\n"));
    hub.write("sample", String::from_iter(lines));
    let config = hub.read("config.toml");
    for answer in ["", "n\n"] {
        let outcome = hub.run("train sample -o model.dict --deploy", answer.as_bytes());
        outcome.failed(
            1,
            &[
                "1000  riverside\\u{1b}",
                "1000 values",
                "downloads",
                "That saves",
                "[y/N]",
                "nothing was written",
            ],
        );
        assert!(!outcome.stderr.contains("swordfish") && !hub.path("model.dict").exists());
        assert_eq!(hub.read("config.toml"), config);
    }
    for (options, has_secret) in [("", false), ("--no-redact", true)] {
        hub.run(&format!("train sample -o model.dict --deploy --force {options}"), b"Y\r\n").succeeded();
        let bytes = hub.read("model.dict");
        let contents = [Dictionary::new(&bytes, 1).unwrap().samples().concat(), bytes].concat();
        assert_eq!(String::from_utf8_lossy(&contents).contains("swordfish"), has_secret);
    }
}

#[test]
fn a_capture_has_payloads_and_never_a_login_and_train_reads_a_binary_one() {
    let broker = Broker::bind(find_free_address("127.0.0.1"));
    let hub = Folder::create_hub(&format!("mqtt={} raw=mq:1", broker.address), "").start();
    hub.folder.run("capture raw -o other", b"").failed(1, &["neither messages nor logins"]);
    hub.folder.run("capture amqp -o other", b"").failed(1, &["no service is named"]);
    let (site, capture) = (hub.start_site("plant", ""), start_capture(&hub, "mqtt -o captured --count 400"));
    hub.folder.run("capture mqtt -o other", b"").failed(1, &["another capture"]);
    let mut client = connect(site.address("mqtt"));
    client.send(b"\x10\x1b\0\x04MQTT\x04\xc2\0\0\0\0\0\x02me\0\x09swordfish");
    let (_server, payloads) = (
        broker.accept(),
        Vec::from_iter((0..400u32).map(|index| [&b"\xff\nreading"[..], &index.to_be_bytes()].concat())),
    );
    payloads.iter().for_each(|payload| client.send([&b"\x30\x10\0\x01t"[..], payload].concat()));
    assert!(capture.wait_with_output().unwrap().status.success());
    let records = payloads.iter().flat_map(|payload| [&b"\0\0\0\x0d"[..], payload].concat());
    assert_same(
        &hub.folder.read("captured"),
        &Vec::from_iter(b"\0\0\0\x0fzipwire capture".iter().copied().chain(records)),
    );
    hub.folder.run("train captured -o model.dict", b"").failed(0, &["on 400 messages"]);
}
