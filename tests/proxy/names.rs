//! The default under TLS, seen from outside.

use crate::support::*;

const TOKEN: &str = "9f27c41be8d05a63f7a1c20e5b94d836";

/// The size of a secret and a guess at it, sent in one write on a new connection.
fn cost(zipwire: &Zipwire, broker: &Broker, guess: &str) -> usize {
    let mut client = Deflating::new(zipwire.connect_tls());
    let lines = format!("{{\"token\":\"{TOKEN}\"}}\n{{\"token\":\"{guess}\"}}\n");
    let mut broker = broker.accept();
    broker.send(&lines);
    client.cost_of(&lines)
}

#[test]
fn a_right_guess_in_the_same_write_saves_nothing_unless_history_is_shared() {
    let wrong: String = TOKEN.chars().rev().collect();
    for keys in [
        "",
        "level = 9",
        "protocol = 'lines'",
        "history = 'message'",
        "history = 'message'\nlevel = 9",
        "history = 'shared'",
    ] {
        let (zipwire, broker) = Zipwire::with_broker(&format!("{TLS}{keys}"));
        let [right, wrong] = [TOKEN, &wrong].map(|guess| cost(&zipwire, &broker, guess));
        assert!(
            if keys.contains("shared") { right + 20 < wrong } else { right == wrong },
            "{keys}: {right}, {wrong}"
        );
    }
}

#[test]
fn other_codecs_keep_framed_messages_apart_and_names_need_no_tls() {
    for (keys, expected) in [
        (format!("{TLS}compression = 'gzip'"), "history names"),
        (format!("{TLS}compression = 'zstd'\nprotocol = 'mqtt'"), "history message"),
        (format!("{TLS}compression = 'zstd'\nhistory = 'message'"), "history message"),
        ("history = 'Names'".into(), "history names"),
    ] {
        Zipwire::with_broker(&keys).0.logged(&["listening", expected]);
    }
}
