use zipwire::protocol::mqtt::Mqtt;

use super::*;

fn counted(bytes: &[u8]) -> Vec<u8> {
    let (mut digits, mut rest) = (Vec::new(), bytes.len());
    while rest > 0x7f {
        digits.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [&digits[..], &[rest as u8], bytes].concat()
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn publish(qos: u8, topic: &str, properties: Option<&[u8]>, payload: &[u8]) -> Vec<u8> {
    let id = if qos > 0 { &b"id"[..] } else { b"" };
    let body =
        [&string(topic.as_bytes()), id, &properties.map(counted).unwrap_or_default(), payload].concat();
    [vec![0x30 | qos << 1], counted(&body)].concat()
}

/// A direction of a connection of this protocol level, after its login.
fn connected(level: u8, source: Side, seed: u64) -> Reader {
    let mut client = Reader::new(&Mqtt, Side::Client);
    let body = [b"\0\x04MQTT", &[level][..], &vec![0; seed as usize % 200], SECRET.as_bytes()].concat();
    client.expect(&[Message::login([vec![0x10], counted(&body)].concat())], seed);
    let mut broker = Reader::of(&client.session, Side::Broker);
    broker.expect(&[Message::login(*b"\x20\x02\0\0")], seed);
    if source == Side::Client { client } else { broker }
}

#[test]
fn a_publish_has_its_topic_and_payload_in_each_version_and_by_alias() {
    let others: [&[u8]; 6] = [
        b"",
        b"\x01\x01",
        b"\x02\0\0\0\x23",
        b"\x0b\x81\x01",
        b"\x08\0\x06s3cr3t",
        b"\x26\0\x01#\0\x06s3cr3t",
    ];
    for_seeds(|source, rng| {
        let (level, mut aliases) = (rng.u8(4..=5), BTreeMap::new());
        let mut reader = connected(level, source, rng.u64(..));
        for _ in 0..12 {
            let (alias, payload) = (rng.u8(..3) * (level - 4), payload(rng));
            let written =
                if aliases.contains_key(&alias) && rng.bool() { "" } else { ["a", "b/c"][rng.usize(..2)] };
            let mut properties = [others[rng.usize(..6)], others[rng.usize(..6)]].map(Vec::from).to_vec();
            if alias > 0 {
                properties.insert(rng.usize(..3), vec![0x23, 0, alias]);
                aliases.extend((!written.is_empty()).then_some((alias, written)));
            }
            let bytes = publish(rng.u8(..3), written, (level == 5).then_some(&properties.concat()), &payload);
            let topic = aliases.get(&alias).unwrap_or(&written);
            let message = Message::carrying(bytes, topic, &payload, source == Side::Broker);
            reader.expect(&[message, Message::plain(*b"\x40\x02id")], rng.u64(..));
        }
    });
}

#[test]
fn an_alias_that_is_redefined_out_of_reach_never_gives_its_old_topic() {
    let (alias, long) = (&b"\x23\0\x01"[..], [&[0x09][..], &string(&[0; 40_000])].concat());
    let long_topic = "t".repeat(40_000);
    for (topic, properties, known) in [
        ("new", [alias, &long].concat(), "new"),
        ("new", [&long, alias].concat(), ""),
        (&long_topic, alias.into(), ""),
    ] {
        let packets = [("old", alias), (topic, &properties), ("", alias)];
        let stream = packets.map(|(topic, properties)| publish(0, topic, Some(properties), b"x")).concat();
        assert_eq!(connected(5, Side::Broker, 1).read(&stream, 1).unwrap()[2].topic, known.as_bytes());
    }
}
