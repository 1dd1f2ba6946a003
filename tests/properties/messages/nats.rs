use zipwire::config::Config;
use zipwire::protocol::nats::Nats;

use super::*;

fn message(source: Side, rng: &mut Rng) -> Message {
    let end = ["\r\n", "\n", " \r\n"][rng.usize(..3)];
    let (operation, between) = match (source, rng.u8(..10)) {
        (_, 0) => {
            let line = ["PING", "pong", "+OK", "", "SUB a.* 1", "LS+ a", "-ERR 'x'", "NEWER 5", "PUBLIC 3"];
            return Message::plain(format!("{}{end}", line[rng.usize(..line.len())]));
        }
        (_, 1) => {
            let word = any_case(if source == Side::Client { "CONNECT" } else { "INFO" }, rng);
            return Message::login(format!(
                "{word}{}{{\"x\":\"{SECRET}\"}}{end}",
                " ".repeat(rng.usize(..2))
            ));
        }
        (_, 2) => ("LMSG", vec!["+", SECRET, "queue"]),
        (Side::Client, kind) => (if kind < 6 { "PUB" } else { "HPUB" }, vec![SECRET; rng.usize(..2)]),
        (Side::Broker, kind) => (if kind < 6 { "MSG" } else { "HMSG" }, vec![SECRET; rng.usize(1..3)]),
    };
    let (subject, payload) = (["ticks.eur", "_INBOX.s3cr3t", "$KV.b.s3cr3t"][rng.usize(..3)], payload(rng));
    let headers = if operation.starts_with('H') { "NATS/1.0\r\nId: s3cr3t\r\n\r\n" } else { "" };
    let mut words = vec![any_case(operation, rng), subject.into()];
    words.extend(between.into_iter().map(String::from));
    words.extend((!headers.is_empty()).then(|| headers.len().to_string()));
    words.push((headers.len() + payload.len()).to_string());
    let line = words.join([" ", "\t", " \t "][rng.usize(..3)]);
    let bytes =
        [format!("{line}{end}{headers}").as_bytes(), &payload, end.trim_start_matches(' ').as_bytes()]
            .concat();
    Message::carrying(bytes, subject, &payload, source == Side::Broker)
}

#[test]
fn operations_are_found_however_they_are_written() {
    for_seeds(|source, rng| {
        let messages: Vec<_> = (0..8).map(|_| message(source, rng)).collect();
        Reader::new(&Nats, source).expect(&messages, rng.u64(..));
    });
    let mut reader = Reader::new(&Nats, Side::Broker);
    reader.read(b"HMSG a.b 1 12 12\r\nNATS/1.0\r\n\r\n\r\nPING\r\n", 0).unwrap();
    assert_eq!(reader.names, [&b"HMSG a.b "[..], b"NATS/1.0", b"PING\r\n"]);
}

#[test]
fn every_info_loses_its_addresses_and_compression_but_no_payload_does() {
    let info = r#"{"a":1.50,"compression":"s2_auto","connect_urls":["h:1"],"ip":"h:2","leafnode_urls":["h:2"],"ws_connect_urls":["h:3"]}"#;
    let rewritten = r#"{"a":1.50,"leafnode_urls":[]}"#;
    let between = format!("MSG a 1 {}\r\nINFO {info}\r\nINFO not JSON\r\n", info.len() + 5);
    for_seeds(|source, rng| {
        let mut reader = Reader::new(&Nats, source);
        reader.read(format!("INFO {info} \r\n{between}info\t{info}\n").as_bytes(), rng.u64(..)).unwrap();
        assert_eq!(reader.passed, format!("INFO {rewritten}\r\n{between}info {rewritten}\r\n").as_bytes());
    });
}

#[test]
fn info_describes_the_tls_of_the_client_leg() {
    let directory = tempfile::tempdir().unwrap();
    let certificate = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    std::fs::write(directory.path().join("cert"), certificate.cert.pem()).unwrap();
    std::fs::write(directory.path().join("key"), certificate.signing_key.serialize_pem()).unwrap();
    let tls = "tls = { cert = 'cert', key = 'key' }";
    for (keys, expected_fields) in [
        ("compression = 'none'".into(), Some("")),
        (format!("compression = 'none'\n{tls}"), Some(r#","tls_required":true"#)),
        // The far end of a pair leaves them to the near end.
        (format!("compression = 'deflate'\n{tls}"), None),
    ] {
        let text = format!(
            "[[port]]\nlisten = '127.0.0.1:1'\nprotocol = 'nats'\nbroker.address = '127.0.0.1:2'\n{keys}"
        );
        let config = Config::parse(&text, &directory.path().join("config.toml")).unwrap();
        for fields in ["", r#","tls_available":true"#, r#","tls_required":true,"tls_verify":true"#] {
            let mut reader = Reader::of(&config.ports[0].framing.open(), Side::Broker);
            reader.read(format!("INFO {{\"a\":1{fields}}}\r\n").repeat(2).as_bytes(), 0).unwrap();
            let expected_fields = expected_fields.unwrap_or(fields);
            assert_eq!(reader.passed, format!("INFO {{\"a\":1{expected_fields}}}\r\n").repeat(2).as_bytes());
            let notice_count = std::iter::from_fn(|| reader.session.take_notice()).take(2).count();
            assert_eq!(notice_count, usize::from(fields.contains("tls_required")));
        }
    }
}

#[test]
fn what_cannot_be_framed_is_refused_with_its_cause() {
    let refusal = |stream: &[u8]| refusal(&Nats, Side::Client, stream);
    assert!(refusal(b"\x16\x03\x01").contains("upgrades to TLS"));
    assert!(refusal(b"PUB a\r\n").contains("no size"));
    assert!(refusal(b"PUB a 1048577\r\n").contains("max_message"));
    assert!(refusal(b"PUB a 99999999999999999999999\r\n").contains("max_message"));
    assert!(refusal(&[b'I'; (1 << 20) + 1]).contains("over 1 MiB"));
    let mut reader = Reader::new(&Nats, Side::Client);
    reader.read(b"PUB a 1048576\r\nxyz", 0).unwrap();
    assert!(reader.passed.ends_with(b"xyz") && !reader.framer.at_boundary());
}
