//! Whatever a peer sends on a management stream, nothing panics and a site stays within its file.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use zipwire::config::Config;
use zipwire::fleet::messages::Request;
use zipwire::fleet::{Fleet, Member};
use zipwire::message::History;
use zipwire::protocol::Side;

static SITE: LazyLock<(TempDir, Config)> = LazyLock::new(|| {
    let (directory, identity) =
        (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["site".into()]).unwrap());
    let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let text = format!(
        "[[port]]\nname = 'own'\ntunnel = 'hub'\nbroker.address = '127.0.0.1:5432'\n\
         [[tunnel]]\nname = 'hub'\nconnect = '192.0.2.1:7443'\nmanaged = true\nhistory = 'names'\n\
         tls = {{ ca = {cert:?}, cert = {cert:?}, key = {key:?} }}"
    );
    let config = Config::parse(&text, &directory.path().join("site.toml")).unwrap();
    (directory, config)
});

fuzz_target!(|data: &[u8]| {
    let (directory, file) = &*SITE;
    let (fleet, _) = Fleet::read(file).unwrap();
    let Member::Site(agent) = fleet.get_member(&file.tunnels[0], file) else { unreachable!() };
    // Each line is a request, or the response to the site's request for a dictionary.
    for line in data.split(|byte| *byte == b'\n') {
        match (Request::parse(line), agent.get_transfer_request()) {
            (Ok(Request::Settings(settings)), _) => drop(agent.apply_settings(settings.get())),
            (Ok(Request::Report(report)), _) => {
                assert!(!report.sanitize().faults.concat().contains(char::is_control))
            }
            (_, Some((id, offset))) if agent.extend_transfer(&id, offset, line).is_ok() => {
                agent.finish_transfer(&id)
            }
            _ => {}
        }
    }
    let config = fleet.prepare_config(file).unwrap();
    assert!(
        config.tunnels.len() == 1
            && config.tunnels[0].coding.history == History::Names
            && config.admin.is_none()
    );
    for port in &config.ports[1..] {
        let listen = port.listen().unwrap();
        assert!(listen.ip().is_loopback() && listen.port() >= 1024 && listen.port() != 5432);
        assert!(port.tunnel(Side::Broker) == Some("hub") && port.profile.is_none());
    }
    let _ = (agent.create_report(), agent.account.check_quota(&config.ports[0]));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
});
