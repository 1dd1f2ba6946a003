//! `hub`, `invite` and `revoke`, with no file edited.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::thread;

use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::support::*;

fn running_hub(ip: &str) -> Zipwire {
    let (folder, address, broker) = (Folder::new(), find_free_address(ip), Broker::new().echo());
    folder.run(&format!("hub {address} main={broker} {ANY_ADMIN}"), b"").succeeded();
    Zipwire::spawn(&folder, folder.command("run"))
}

/// In a folder that has nothing else of the hub's.
fn invited(hub: &Zipwire, name: &str, options: &str) -> Zipwire {
    hub.folder.run(&format!("invite {name} {options} --port main=0 {ANY_ADMIN}"), b"").succeeded();
    let (folder, file) = (Folder::new(), format!("{name}.toml"));
    fs::rename(hub.folder.path(&file), folder.path(&file)).unwrap();
    let site = Zipwire::spawn(&folder, folder.command(&format!("run -c {file}")));
    site.logged(&["tunnel up"]);
    site
}

/// Never run, so its addresses are never used.
fn written(arguments: &str) -> Folder {
    let folder = Folder::new();
    folder.run(&format!("hub {arguments}"), b"").succeeded();
    folder
}

/// What `check` makes of a new site's file.
fn checked_site(hub: &Folder, options: &str) -> String {
    hub.run(&format!("invite site --force {options}"), b"").succeeded();
    hub.run("check -c site.toml", b"").text()
}

fn contents(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut unread) = (BTreeMap::new(), vec![folder.path("")]);
    while let Some(path) = unread.pop() {
        unread.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        found.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    found
}

#[track_caller]
fn assert_refused_whole(folder: &Folder, arguments: &str, code: i32, cause: &str) {
    let before = contents(folder);
    folder.run(arguments, b"").failed(code, &[cause]);
    assert!(contents(folder) == before, "`{arguments}` changed a file");
}

#[test]
fn a_site_joins_a_running_hub_with_one_file() {
    for ip in ["127.0.0.1", "[::1]"] {
        let hub = running_hub(ip);
        let site = invited(&hub, "Plant-1", "");
        site.connect().echoes("hello");
        hub.logged(&["tunnel up", "peer=\"plant-1\""]);
        for end in [&hub, &site] {
            assert_contains(&end.get("/"), &["200 OK"]);
        }
        let keys = [hub.folder.path("certs/hub-ca.key"), hub.folder.path("certs/hub.key")];
        for file in keys.into_iter().chain([site.folder.path("Plant-1.toml")]) {
            assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
}

#[test]
fn revoke_cuts_off_one_site_for_good_and_its_name_can_be_invited_again() {
    let hub = running_hub("127.0.0.1");
    let sites = ["kept", "lost"].map(|name| invited(&hub, name, ""));
    let [mut kept, mut lost] = sites.each_ref().map(Zipwire::connect);
    kept.echoes("hello");
    lost.echoes("hello");
    assert_contains(&hub.folder.run("revoke LOST", b"").text(), &["Revoked"]);
    assert_eq!(lost.until_reset(), b"");
    // It dials again with a TLS session from before.
    eventually("three more tries", || (hub.lines(&["refused", "Revoked"]).len() >= 3).then_some(()));
    assert_eq!(sites[1].lines(&["before its hello"]), [""; 0]);
    kept.echoes("hello");
    assert_contains(&hub.folder.run("revoke lost", b"").text(), &["already"]);

    let folder = hub.folder.clone();
    drop(hub);
    let hub = Zipwire::spawn(&folder, folder.command("run"));
    invited(&hub, "lost", "").connect().echoes("hello");
    let _old = Zipwire::spawn(&sites[1].folder, sites[1].folder.command("run -c lost.toml"));
    hub.logged(&["refused", "Revoked"]);
    sites[0].logged_times(2, &["tunnel up"]);
    assert_eq!(sites[1].lines(&["tunnel up"]).len(), 1);
}

#[test]
fn revoke_resets_the_streams_of_a_site_whose_certificate_and_ca_have_expired() {
    let (directory, address, broker) = (Folder::new(), find_free_address("127.0.0.1"), Broker::new().echo());
    directory.run(&format!("hub {address} main={broker} {ANY_ADMIN}"), b"").succeeded();
    let hub = Zipwire::spawn(&directory, directory.build_shimmed_command("run"));
    let site = invited(&hub, "plant", "");
    let mut client = site.connect();
    client.echoes("before");
    directory.set_clock_offset(21 * 365 * 24 * 3600);
    hub.logged(&["refused", "expired"]);
    client.echoes("after");
    directory.run_shimmed("invite other").failed(1, &["hub-ca.pem", "expired on"]);
    assert_contains(&directory.run_shimmed("revoke plant").text(), &["Revoked plant"]);
    assert_eq!(client.until_reset(), b"");
    assert_contains(&directory.run_shimmed("revoke plant").text(), &["already"]);
}

#[test]
fn a_second_invitation_needs_force_and_revokes_the_first() {
    let hub = running_hub("127.0.0.1");
    let first = invited(&hub, "plant", "");
    let mut client = first.connect();
    client.echoes("hello");
    assert_refused_whole(&hub.folder, "invite PLANT", 1, "invited already");
    let second = invited(&hub, "plant", "--force");
    assert_eq!(client.until_reset(), b"");
    second.connect().echoes("hello");
}

#[test]
fn revocations_at_once_are_all_kept_by_a_hub_that_is_written_again_and_never_fall_due() {
    let (hub, names) = (written("hq.example.com:7443 mqtt=127.0.0.1:1883"), ["a", "b", "c", "d", "e", "f"]);
    for command in ["invite", "revoke"] {
        let children = names.map(|name| hub.command(&format!("{command} {name}")).spawn().unwrap());
        assert!(children.into_iter().all(|child| child.wait_with_output().unwrap().status.success()));
    }
    let ca = hub.read("certs/hub-ca.pem");
    hub.run("hub other.example.com:443 nats=127.0.0.1:4222 --force", b"").succeeded();
    assert_eq!(hub.read("certs/hub-ca.pem"), ca);
    assert_contains(&checked_site(&hub, ""), &["other.example.com:443", "protocol nats"]);
    let (_, pem) = x509_parser::pem::parse_x509_pem(&hub.read("certs/hub-revoked.pem")).unwrap();
    let (_, list) = x509_parser::parse_x509_crl(&pem.contents).unwrap();
    assert_eq!(list.iter_revoked_certificates().count(), 2 * names.len() + 1);
    assert_eq!(list.next_update().unwrap().to_datetime().year(), 9999);
}

#[test]
fn a_command_that_fails_changes_nothing() {
    let folder = Folder::new();
    for (arguments, code, cause) in [
        ("invite plant", 1, "zipwire hub"),
        ("hub hq:7443", 2, "SERVICE=BROKER"),
        ("hub hq mqtt=mq:1883", 2, "HOST:PORT"),
        ("hub 0.0.0.0:7443 mqtt=mq:1883", 2, "by which sites reach"),
        ("hub a..b:7443 mqtt=mq:1883", 2, "not a host name"),
        ("hub hq:7443 mq:1883", 2, "SERVICE=HOST:PORT"),
        ("hub hq:7443 a\"b=mq:1883", 2, "a name has"),
        ("hub hq:7443 mqtt=a:1883 MQTT=b:1883", 2, "two services"),
        ("hub hq:1883 mqtt=localhost:1883", 2, "give the hub another"),
        ("hub hq:9553 mqtt=mq:1883", 2, "--admin"),
        ("hub hq:7443 mqtt=mq:1883 -c certs --force", 1, "cannot write"),
        (&format!("hub hq:7443 mqtt=mq:1883 -c new/{}", "n".repeat(300)), 1, "cannot write"),
    ] {
        assert_refused_whole(&folder, arguments, code, cause);
    }
    let hub = written("hq:7443 mqtt=mq:1883 nats=mq:4222");
    hub.run("invite plant", b"").succeeded();
    hub.write("notes.toml", "mine");
    for (arguments, code, cause) in [
        ("hub hq:7443 mqtt=mq:1883", 1, "--force"),
        ("hub hq:7443 mqtt=mq:1883 -c other.toml", 1, "--force"),
        ("invite notes", 1, "--force"),
        ("invite config --force", 1, "the hub's own config"),
        ("invite ../up", 2, "a name has"),
        ("invite a,CN=b", 2, "a name has"),
        ("invite plant --force --port amqp=1", 2, "no service is named"),
        ("invite other --port mqtt=2000 --port nats=2000", 2, "is taken"),
        ("invite other -c plant.toml", 1, "not a hub's config"),
        ("invite other --renew", 1, "no invitation to renew"),
        ("invite other --offer x", 2, "SERVICE=HOST:PORT"),
        ("service add mqtt=other:1883", 1, "service remove mqtt"),
        ("service add x=http://mq", 2, "mqtts"),
        ("service add x=amqp://mq/vhost", 2, "no path"),
        ("service add x=mqtt://mq --broker-ca certs/ca.pem", 2, "mqtts://"),
        ("service add x=mqtts://mq --broker-ca absent.pem", 1, "absent.pem"),
        ("service add x=kafka://mq --sasl-user me", 2, "ZIPWIRE_SASL_PASSWORD"),
        ("service add x=mq:1 -c plant.toml", 1, "not a hub's config"),
        ("service remove amqp", 1, "offers [\"mqtt\", \"nats\"]"),
        ("site list --month 2027-13", 2, "YYYY-MM"),
        ("capture mqtt -o sample", 1, "no zipwire is running"),
    ] {
        assert_refused_whole(&hub, arguments, code, cause);
    }
}

#[test]
fn a_site_gets_each_services_protocol_and_port_number() {
    let services = "MQTT=a:1883 mqtt-2=b:1883 redis-ui=c:1884 web=d:443 odd=e:9554";
    let hub = written(&format!("hq.example.com:7443 {services} --history shared"));
    let line = |port, name, protocol| {
        format!(":{port} (uncompressed) -> service \"{name}\" through tunnel \"hub\", protocol {protocol}\n")
    };
    assert_contains(
        &checked_site(&hub, ""),
        &[
            "hq.example.com:7443 (managed, mutual TLS, auto, history as at the hub)",
            &line(1883, "mqtt", "mqtt"),
            &line(1885, "mqtt-2", "mqtt"),
            &line(1884, "redis-ui", "auto"),
            &line(8443, "web", "auto"),
            &line(9555, "odd", "auto"),
        ],
    );
    assert_contains(
        &checked_site(&hub, "--static"),
        &["(mutual TLS, auto, history shared)", &line(1885, "mqtt-2", "mqtt")],
    );
    let chosen = checked_site(&hub, "--port mqtt-2=1883");
    assert_contains(&chosen, &[&line(1883, "mqtt-2", "mqtt"), &line(1885, "mqtt", "mqtt")]);
}

#[test]
fn a_hub_listens_where_its_address_can_be_reached() {
    for (address, listen) in [
        ("192.0.2.1:7443", "0.0.0.0:7443"),
        ("[2001:db8::1]:443", "[::]:443"),
        ("hq.example.com:7443", "[::]:7443"),
        ("localhost:7443", "127.0.0.1:7443"),
    ] {
        let hub = written(&format!("{address} mqtt=127.0.0.1:1883"));
        assert_contains(&hub.run("check", b"").text(), &[&format!("tunnel from {listen} ")]);
        let site = checked_site(&hub, "");
        assert_contains(&site, &[&format!("tunnel to {address} ")]);
        // On the hub's own machine, the broker has that port.
        assert_eq!(site.contains("127.0.0.1:1883"), !address.starts_with("localhost"));
    }
}

#[test]
fn kafka_is_asked_for_its_brokers() {
    let cluster = Broker::new();
    let arguments = format!("hq:7443 kafka={}", cluster.address);
    let answer = |response: &[u8]| {
        let mut socket = cluster.accept();
        let len = u32::from_be_bytes(socket.receive(4).try_into().unwrap());
        let mut request = bytes::Bytes::from(socket.receive(len as usize));
        let header = RequestHeader::decode(&mut request, 1).unwrap();
        assert_eq!((header.request_api_key, header.request_api_version, header.correlation_id), (3, 4, 1));
        assert_eq!(MetadataRequest::decode(&mut request, 4).unwrap().topics, Some(Vec::new()));
        socket.send(response);
    };
    let listing = |hosts: &[(i32, &'static str)]| {
        let broker = |&(id, host): &(i32, &'static str)| {
            MetadataResponseBroker::default().with_node_id(id.into()).with_host(host.into()).with_port(9092)
        };
        let mut body = vec![0, 0, 0, 1];
        let response = MetadataResponse::default().with_brokers(hosts.iter().map(broker).collect());
        response.encode(&mut body, 4).unwrap();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    };
    thread::scope(|scope| {
        scope.spawn(|| answer(&listing(&[(7, "2001:db8::7"), (1, "one.example.com")])));
        let hub = written(&arguments);
        assert_contains(&hub.run("check", b"").text(), &["one.example.com:9092", "[2001:db8::7]:9092"]);
        let site = checked_site(&hub, "");
        assert_contains(&site, &["kafka-1: 127.0.0.1:9092", "kafka-7: 127.0.0.1:9093", "rewriting"]);
    });
    let endless = b"\0\0\0\x0c\0\0\0\x01\0\0\0\0\x7f\xff\xff\xff";
    for response in [&b""[..], b"HTTP/1.1 400 Bad", endless, &listing(&[]), &listing(&[(1, "a\"\n[b]")])] {
        thread::scope(|scope| {
            scope.spawn(|| answer(response));
            assert_refused_whole(&Folder::new(), &format!("hub {arguments}"), 1, "kafka-1=HOST:PORT");
        });
    }
    assert_contains(&checked_site(&written("hq:7443 kafka-1=a:9092"), ""), &["protocol kafka, rewriting"]);
}

#[test]
fn no_mistake_in_a_sites_file_shows_its_key() {
    let hub = written("hq:7443 mqtt=mq:1883");
    checked_site(&hub, "");
    let file = String::from_utf8(hub.read("site.toml")).unwrap();
    let (head, key) = file.split_at(file.rfind("key = ").unwrap());
    let body: Vec<_> = key.lines().filter(|line| !line.contains(['"', '-'])).collect();
    let pem = key.split("\"\"\"").nth(1).unwrap();
    let mut damaged = vec![
        format!("key = \"{}\"", body.concat()),
        format!("key = \"{}\"", body.join(" ")),
        format!("key = {:?}", body.join("\n")),
        format!("key = {pem:?} x"),
        format!("key = {pem}"),
        format!("key = [{pem:?}]"),
        format!("{pem:?} = 1"),
        format!("{key}server_name = {pem:?}"),
        key.replace("key =", "kye ="),
        key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
        key.replace(body[0], &body[0][9..]).replace("-----BEGIN PRIVATE KEY-----\n", ""),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..15 {
        let (before, after) = key.split_at(rng.usize(..key.len() - 4));
        damaged.push(before.into());
        damaged.push([before, rng.choice(["\"\"\"", "\\q", "é\u{7}"]).unwrap(), after].concat());
    }
    for key in damaged {
        hub.write("site.toml", [head, &key].concat());
        let outcome = hub.run("check -c site.toml", b"");
        outcome.failed(1, &["site.toml"]);
        for piece in body.iter().flat_map(|line| line.as_bytes().windows(8)) {
            assert!(!outcome.stderr.contains(str::from_utf8(piece).unwrap()), "{}", outcome.stderr);
        }
    }
}
