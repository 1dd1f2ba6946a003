//! `service` and `hub --force`, which change a hub's files.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use crate::support::*;

#[test]
fn a_service_is_added_and_removed_with_no_signal_and_no_connection_dropped() {
    let hub = Zipwire::start_hub("");
    let site = hub.start_site("plant", "");
    let mut first = site.connect();
    first.echoes("before");
    let output = hub.folder.run(&format!("service add extra={}", start_echo_broker()), b"").text();
    assert_contains(&output, &["has applied it"]);
    let mut second = connect(site.address("extra"));
    second.echoes("added");

    hub.folder.run("service remove EXTRA", b"").succeeded();
    eventually("the port to close", || TcpStream::connect(site.address("extra")).err());
    first.echoes("after");
    second.echoes("after");
    assert_eq!(site.lines(&["tunnel up"]).len(), 1);
}

#[test]
fn an_edit_keeps_other_keys_comments_and_line_ends() {
    for (line_end, header) in [("\n", "[[port]]"), ("\r\n", "[[Port]]")] {
        let hub = Folder::create_hub("mqtt=mq:1883", "quota = '5MB'  # the plan");
        let by_hand = "broker.tls = { ca = 'certs/ca.pem' }\npeers = ['a']   # only a\n";
        let original =
            (hub.read_text("config.toml") + by_hand).replace("[[port]]", header).replace('\n', line_end);
        hub.write("config.toml", &original);
        assert_contains(&hub.run("service add nats=mq:4222 --peers b,c", b"").text(), &["No running hub"]);
        assert!(hub.read_text("config.toml").starts_with(&original));
        assert_contains(
            &hub.run("service list", b"").text(),
            &["mqtt     mqtt      mq:1883  yes  a\n", "no   b, c\n"],
        );
        hub.run("service remove nats", b"").succeeded();
        assert_eq!(hub.read_text("config.toml"), original);

        hub.run("service remove mqtt", b"").succeeded();
        assert_contains(&hub.read_text("config.toml"), &["# Each port is a service", "# the plan"]);
        hub.run("service add mqtt=mq:1883", b"").succeeded();
    }
}

#[test]
fn ports_that_are_inline_tables_can_be_edited() {
    let hub = Folder::new();
    let port = "port = [{ name = 'a', tunnel = 'sites', broker.address = 'mq:1' }]\n";
    hub.write("config.toml", port.to_owned() + &listening("").replace("[[tunnel]]", "[tunnel]"));
    hub.run("service add b=mq:2", b"").succeeded();
    assert_contains(&hub.run("service list", b"").text(), &["mq:1", "mq:2"]);
}

#[test]
fn edits_at_once_are_all_kept() {
    let hub = Folder::create_hub("main=mq:1", "");
    let children = [2, 3, 4, 5]
        .map(|number| hub.command(&format!("service add s{number}=mq:{number}")).spawn().unwrap());
    assert!(children.into_iter().all(|child| child.wait_with_output().unwrap().status.success()));
    assert_eq!(hub.run("service list", b"").text().lines().count(), 6);
}

#[test]
fn an_edit_that_the_running_hub_refuses_is_undone() {
    let (hub, occupied) = (Zipwire::start_hub(""), Broker::new());
    let config = hub.folder.read_text("config.toml").replace("127.0.0.1:0", &occupied.address.to_string());
    hub.folder.write("config.toml", &config);
    hub.folder.run("service add extra=mq:1", b"").failed(1, &["as it was", "cannot listen"]);
    assert_eq!(hub.folder.read_text("config.toml"), config);
}

#[test]
fn a_url_gives_the_protocol_the_port_and_tls() {
    let services = "a=mqtt://mq b=MQTTS://mq/ c=amqp://mq d=amqps://mq:1 e=nats://[::1] f=tls://mq g=redis://mq \
                    h=rediss://mq i-1=kafka://mq j=mq:2 --broker-ca certs/ca.pem";
    let output = Folder::create_hub(services, "").run("service list", b"").text();
    let rows = Vec::from_iter(
        output.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace().take(4)).join(" ")),
    );
    let expected = [
        "a mqtt mq:1883 no",
        "b mqtt mq:8883 yes",
        "c amqp mq:5672 no",
        "d amqp mq:1 yes",
        "e nats [::1]:4222 no",
        "f nats mq:4222 yes",
        "g redis mq:6379 no",
        "h redis mq:6379 yes",
        "i-1 kafka mq:9092 yes",
        "j auto mq:2 no",
    ];
    assert_eq!(rows, expected);
    let outcome = Folder::new().run("hub hq:7443 a=amqp://guest:letmein@mq", b"");
    outcome.failed(2, &["remove the login"]);
    assert!(!outcome.stderr.contains("letmein"));
}

#[test]
fn force_keeps_a_backup_and_says_what_it_drops() {
    let hub = Folder::new();
    hub.run("hub hq:7443 mqtt=mq:1883", b"").succeeded();
    let edited = hub.read_text("config.toml") + "peers = ['a']\nbroker.tls = true\n";
    hub.write("config.toml", &edited);
    let dropped = ["port \"mqtt\".peers", "port \"mqtt\".broker.tls"];
    hub.run("hub hq:7443 mqtt=mq:1883", b"").failed(1, &dropped);
    assert_contains(&hub.run("hub hq:7443 mqtt=mq:1883 --force", b"").text(), &dropped);
    hub.run("hub hq:7443 nats=mq:4222 --force", b"").succeeded();
    assert_eq!(hub.read_text("config.toml.1.bak"), edited);
    assert_contains(&hub.read_text("config.toml.2.bak"), &["mqtt"]);
}

#[test]
fn a_replaced_file_keeps_its_owner_and_mode_and_a_certificate_changes_only_with_the_host() {
    let hub = Folder::new();
    hub.run("hub hq:7443 mqtt=mq:1883", b"").succeeded();
    let paths = ["certs/hub.key", "config.toml"].map(|name| hub.path(name));
    for path in &paths {
        fs::set_permissions(path, Permissions::from_mode(0o640)).unwrap();
        if rustix::process::geteuid().is_root() {
            chown(path, Some(1), Some(2)).unwrap();
        }
    }
    let get_access =
        || paths.each_ref().map(|path| path.metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap());
    let (access, key) = (get_access(), hub.read("certs/hub.key"));
    hub.run("hub hq:443 nats=mq:4222 --force", b"").succeeded();
    assert_eq!(hub.read("certs/hub.key"), key);
    hub.run("hub other:443 nats=mq:4222 --force", b"").succeeded();
    assert_ne!(hub.read("certs/hub.key"), key);
    hub.run("service add mqtt=mq:1883", b"").succeeded();
    assert_eq!(get_access(), access);
}

#[test]
fn a_service_user_can_read_all_but_the_keys_whatever_the_umask() {
    let hub = Folder::new();
    let script = format!("umask 077 && cd $1 && {BINARY} hub hq:7443 mqtt=mq:1883 && {BINARY} invite plant");
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &script, "sh"])
            .arg(hub.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let get_mode = |name| hub.path(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(
        ["config.toml", "certs/hub.pem", "certs/hub-ca.pem", "certs/sites/plant.pem"].map(get_mode),
        [0o644; 4]
    );
    assert_eq!(["certs/sites", "certs/hub.key", "plant.toml"].map(get_mode), [0o755, 0o600, 0o600]);
}

#[test]
fn a_host_with_a_trailing_dot_works() {
    let (hub, port) = (Folder::new(), find_free_address("127.0.0.1").port());
    hub.run(&format!("hub localhost.:{port} main={} {ANY_ADMIN}", start_echo_broker()), b"").succeeded();
    hub.start().start_site("plant", "").connect().echoes("hello");
}
