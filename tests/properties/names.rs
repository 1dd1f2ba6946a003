//! `history = "names"`: what it hides, and what it saves.

use std::ops::Range;

use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;
use zipwire::codec::{Codec, Medium, Settings, decode_all};
use zipwire::json::find_keys;
use zipwire::message::{Encoding, History};
use zipwire::pipeline::Pipeline;
use zipwire::protocol::lines::Lines;
use zipwire::protocol::mqtt::Mqtt;
use zipwire::protocol::raw::Raw;
use zipwire::protocol::{self, Framing, Protocol, Side};

use crate::framers::frame;
use crate::tokens::spending;
use crate::{chunks, data, make, pump, seeded, settings};

const TEXT: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz .-:,";
const HEX: &[u8] = b"0123456789abcdef";

/// What a client sends to publish `body`.
fn publish(protocol: &'static dyn Protocol, topic: &str, body: &[u8]) -> Vec<u8> {
    let sized = [&(topic.len() as u16).to_be_bytes(), topic.as_bytes()].concat();
    match protocol.name() {
        "auto" | "raw" | "lines" => [body, b"\n"].concat(),
        "length32" | "smf" => frame(protocol, body, false),
        "mqtt" => frame(protocol, &[&sized, body].concat(), false),
        "kafka" => {
            // Version 3 of Produce, to one partition.
            let header = b"\0\0\0\x03\0\0\0\x01\0\x01c\xff\xff\0\x01\0\0\x03\xe8\0\0\0\x01";
            let request =
                [&header[..], &sized, b"\0\0\0\x01\0\0\0\0", &(body.len() as u32).to_be_bytes(), body]
                    .concat();
            [&(request.len() as u32).to_be_bytes(), &request[..]].concat()
        }
        "nats" => [format!("PUB {topic} {}\r\n", body.len()).as_bytes(), body, b"\r\n"].concat(),
        "redis" => {
            let start = format!("*3\r\n$7\r\nPUBLISH\r\n${}\r\n{topic}\r\n${}\r\n", topic.len(), body.len());
            [start.as_bytes(), body, b"\r\n"].concat()
        }
        "amqp" => {
            let frame = |kind, contents: &[u8]| {
                [&[kind, 0, 1][..], &(contents.len() as u32).to_be_bytes(), contents, b"\xce"].concat()
            };
            let method = frame(1, &[b"\0\x3c\0\x28\0\0", &sized[..], b"\0"].concat());
            let header =
                frame(2, &[&b"\0\x3c\0\0"[..], &(body.len() as u64).to_be_bytes(), b"\0\0"].concat());
            [method, header, if body.is_empty() { Vec::new() } else { frame(3, body) }].concat()
        }
        other => panic!("add a message of {other}"),
    }
}

/// What a client sends before its first message.
fn greeting(protocol: &'static dyn Protocol) -> &'static [u8] {
    if protocol.name() == "amqp" { b"AMQP\0\0\x09\x01" } else { b"" }
}

fn send(protocol: &'static dyn Protocol, encoding: &Encoding, chunks: &[&[u8]]) -> Vec<u8> {
    let mut pipeline =
        Pipeline::new(&Framing::new(protocol, 1 << 20).open(), Side::Client, None, Some(encoding));
    let (wire, result) = pump(&mut pipeline, chunks);
    result.unwrap();
    wire
}

fn deflate(level: i32, history: History) -> Encoding {
    Encoding { settings: Settings { level, ..Settings::new(Codec::Deflate, Medium::Link) }, history }
}

/// A message whose names and lengths follow from `shape`, and its values from `values`.
fn message(protocol: &'static dyn Protocol, shape: u64, values: u64) -> Vec<u8> {
    let (mut shape, mut rng) = (Rng::with_seed(shape), Rng::with_seed(values));
    // In unframed traffic, a read that is not text is stored as a whole.
    let alphabet = match rng.u8(..4) {
        0 if protocol.is_framed() => (0..=255).filter(|byte| !b"\"\\\n".contains(byte)).collect(),
        1 => b"ab".to_vec(),
        2 => HEX.to_vec(),
        _ => TEXT.to_vec(),
    };
    let mut value = |len| (0..len).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<Vec<_>>();
    let longest = shape.choice([8, 30, 30, 30, 150, 150, 3000, 40_000]).unwrap();
    let mut body = Vec::new();
    if shape.u8(..5) == 0 {
        body = value(shape.usize(..longest));
    } else {
        for field in 0..shape.usize(1..6) {
            let key = shape.choice(["id", "token", "price", "a_longer_name"]).unwrap();
            body.extend(format!("{}\"{key}\":\"", if field == 0 { '{' } else { ',' }).bytes());
            body.extend(value(shape.usize(..longest)).into_iter().chain(*b"\""));
        }
        body.push(b'}');
    }
    publish(protocol, shape.choice(["prices.eur", "orders.new.london"]).unwrap(), &body)
}

fn keys(text: &[u8]) -> Vec<Range<usize>> {
    let mut keys = Vec::new();
    find_keys(text, |key| keys.push(key));
    keys
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_bits_spent_on_a_message_do_not_depend_on_the_values_in_others(
        protocol in prop::sample::select(protocol::ALL), level in 1..=9, is_names in prop::bool::weighted(0.85),
        shapes in vec(0..60u64, 2..14), target: prop::sample::Index, cuts in prop::option::of(any::<u64>()), seed: u32
    ) {
        let (target, seed) = (target.index(shapes.len()), u64::from(seed));
        let encoding = deflate(level, if is_names { History::Names } else { History::Message });
        // Gives the bits of the target's own symbols, and those of the whole stream.
        let spend = |own: u64, others: &dyn Fn(usize) -> u64| {
            let (mut stream, mut span) = (greeting(protocol).to_vec(), 0..0);
            for (index, &shape) in shapes.iter().enumerate() {
                let start = stream.len();
                stream.extend(message(protocol, shape, if index == target { own } else { others(index) }));
                span = if index == target { start..stream.len() } else { span };
            }
            let spent = spending(&send(protocol, &encoding, &cuts.map_or(vec![&stream[..]], |cuts| chunks(&stream, cuts))));
            assert!(spent.plain == stream);
            (spent.bits[span].to_vec(), spent.total as isize)
        };
        // Others that share the target's values, as a right guess would, and others that don't.
        let others: [&dyn Fn(usize) -> u64; 2] = [&|_| seed, &|index| seed + 2 + index as u64];
        let [[right, wrong], [changed_right, changed_wrong]] = [seed, seed + 1].map(|own| others.map(|others| spend(own, others)));
        prop_assert!(right.0 == wrong.0 && changed_right.0 == changed_wrong.0);
        // Nor can the headers of blocks hide a dependence.
        prop_assert_eq!(right.1 - changed_right.1, wrong.1 - changed_wrong.1);
    }

    #[test]
    fn any_stream_decodes_in_any_container(
        protocol in prop::sample::select(&[&Raw as &dyn Protocol, &Mqtt, &Lines][..]), codec in settings(&[Codec::Deflate, Codec::Zlib, Codec::Gzip]),
        noise in data(200_000), count in 0..1500usize, seed: u64
    ) {
        // Enough different names to fill the table, with gaps that take some out of reach.
        let (mut rng, mut stream) = (Rng::with_seed(seed), Vec::new());
        for _ in 0..count {
            let (topic, key) = ("t".repeat(rng.usize(1..300)), rng.u32(..900));
            let gap = if rng.u8(..) == 0 { &noise[..] } else { &[] };
            stream.extend(publish(protocol, &topic, &[format!("{{\"key{key}\":{{\"k\":1}}}}").as_bytes(), gap].concat()));
        }
        let encoding = Encoding { settings: make(codec), history: History::Names };
        let wire = send(protocol, &encoding, &chunks(&stream, seed));
        prop_assert!(decode_all(&encoding.settings, &wire, usize::MAX) == Ok(Some(stream)));
    }

    #[test]
    fn no_string_in_valid_json_can_sway_which_keys_are_found(strings in vec(r#"[\]\[{}",: \\a]{0,6}"#, 4), is_pretty: bool, cut: prop::sample::Index) {
        let value = serde_json::json!({"a": strings[0], "b": [strings[1], strings[2], {"c": strings[3]}], "d": 1});
        let text = if is_pretty { format!("{value:#}") } else { value.to_string() };
        let found = |text: &[u8]| keys(text).into_iter().map(|key| text[key].to_vec()).collect::<Vec<_>>();
        let plain = serde_json::json!({"a": "x", "b": ["x", "x", {"c": "x"}], "d": 1});
        let expected = found(if is_pretty { format!("{plain:#}") } else { plain.to_string() }.as_bytes());
        prop_assert_eq!(expected.len(), 4);
        prop_assert_eq!(&found(text.as_bytes()), &expected);
        for key in found(&text.as_bytes()[cut.index(text.len())..]) {
            prop_assert!(expected.iter().any(|whole| whole.ends_with(&key)));
        }
    }
}

#[test]
fn a_key_takes_the_punctuation_around_it() {
    let text = br#"}{"a":"x","b": [["y"]],"c":[{"d":1},{"e":null}]}"#;
    let found: Vec<_> = keys(text).into_iter().map(|key| str::from_utf8(&text[key]).unwrap()).collect();
    assert_eq!(found, [r#"{"a":""#, r#"","b": [[""#, r#""]],"c":["#, r#"{"d":"#, r#"},{"e":"#]);
    assert_eq!(keys(b"{\"a\":\"x\"}\r\n{\"b\":1}"), [0..6, 7..16]);
}

/// Guesses a token a digit at a time, by an attacker who can count bits and not just bytes.
fn guess(protocol: &'static dyn Protocol, history: History, is_one_write: bool, token: &str) -> String {
    let size = |secret: &str, guess: &str| {
        let [secret, guess] = [secret, &format!("{guess:~<24}")]
            .map(|token| publish(protocol, "sessions", format!("{{\"token\":\"{token}\"}}").as_bytes()));
        let (secret, encoding) = ([greeting(protocol), &secret].concat(), deflate(6, history));
        let both = [&secret[..], &guess].concat();
        spending(&send(
            protocol,
            &encoding,
            &if is_one_write { vec![&both[..]] } else { vec![&secret[..], &guess] },
        ))
        .total as isize
    };
    let mut known = String::new();
    while known.len() < token.len() {
        let guesses = HEX.iter().map(|digit| format!("{known}{}", char::from(*digit)));
        // Less what the guess costs in any case, which the attacker can work out at home.
        known =
            guesses.min_by_key(|guess| size(token, guess) - size(&"#".repeat(token.len()), guess)).unwrap();
    }
    known
}

#[test]
fn adaptive_guessing_recovers_a_token_from_a_shared_history_and_nothing_from_names() {
    let mut rng = Rng::with_seed(1);
    for &protocol in protocol::ALL {
        for is_one_write in [false, true] {
            let token: String = (0..16).map(|_| rng.digit(16)).collect();
            assert_eq!(guess(protocol, History::Shared, is_one_write, &token), token, "{protocol:?}");
            // Every guess ties, so the first wins.
            for history in [History::Names, History::Message] {
                assert_eq!(guess(protocol, history, is_one_write, &token), "0".repeat(16), "{protocol:?}");
            }
        }
    }
}

#[test]
fn a_name_matches_only_whole() {
    let cost = |topic: &str, key: &str| {
        let first = publish(&Mqtt, "accounts/1234", br#"{"session-5678":1}"#);
        let second = publish(&Mqtt, topic, format!("{{\"{key}\":1}}").as_bytes());
        send(&Mqtt, &deflate(6, History::Names), &[&first, &second]).len()
    };
    let unknown = cost("abcdefghijklm", "nopqrstuvwxy");
    assert_eq!(cost("accounts/1230", "session-5670"), unknown);
    assert!(cost("accounts/1234", "nopqrstuvwxy") + 10 < unknown);
    assert!(cost("abcdefghijklm", "session-5678") + 10 < unknown);
}

#[test]
fn a_login_neither_uses_nor_joins_the_names() {
    let body = br#"{"a_secret_that_looks_like_a_key":1}"#;
    for protocol in [&protocol::smf::Smf as &dyn Protocol, &Mqtt] {
        for (logins, is_matched) in [([false, true], false), ([true, false], false), ([false, false], true)] {
            let [first, second] =
                logins.map(|is_login| frame(protocol, &[b"\0\x01t", &body[..]].concat(), is_login));
            let spent = spending(&send(protocol, &deflate(6, History::Names), &[&first, &second]));
            assert_eq!(spent.bits[spent.bits.len() - 10] == 0, is_matched, "{protocol:?}, {logins:?}");
        }
    }
}

#[test]
fn small_json_shrinks_alone_and_more_in_a_burst_and_noise_barely_grows() {
    let mut rng = Rng::with_seed(1);
    let reading = |_| {
        let (sensor, value, time) = (rng.u16(..), rng.f32(), rng.u64(..1 << 40));
        format!(
            "{{\"sensor_id\":\"s-{sensor}\",\"temperature\":{value:.2},\"timestamp\":{time},\"status\":\"ok\"}}"
        )
    };
    let readings: Vec<_> = (0..500).map(reading).map(String::into_bytes).collect();
    let noise: Vec<Vec<u8>> = (0..50).map(|_| (0..4000).map(|_| rng.u8(11..)).collect()).collect();
    for &protocol in protocol::ALL {
        let ratios = |bodies: &[Vec<u8>], history| {
            let mut messages: Vec<_> =
                bodies.iter().map(|body| publish(protocol, "plant.hall.sensors", body)).collect();
            messages.insert(0, greeting(protocol).to_vec());
            let (all, lone) = (messages.concat(), messages.iter().map(Vec::as_slice).collect());
            [lone, vec![&all[..]]]
                .map(|chunks| all.len() as f64 / send(protocol, &deflate(6, history), &chunks).len() as f64)
        };
        let ([lone, burst], [apart, _]) =
            (ratios(&readings, History::Names), ratios(&readings, History::Message));
        assert!(lone > 1.4 * apart && burst > 1.15 * lone, "{protocol:?}: {apart}, {lone}, {burst}");
        assert!(ratios(&noise, History::Names).iter().all(|ratio| *ratio > 0.995), "{protocol:?}");
    }
}

#[test]
fn unframed_text_of_the_rarest_characters_fits_its_buffer() {
    for byte in (b' '..=b'~').chain(*b"\t\r\n") {
        let (text, encoding) = (vec![byte; 60_000], deflate(6, History::Names));
        let wire = send(&Raw, &encoding, &[&text]);
        assert!(wire.len() < text.len() * 14 / 10, "{byte}");
        assert!(decode_all(&encoding.settings, &wire, usize::MAX) == Ok(Some(text)));
    }
}

#[test]
fn the_size_of_a_large_unframed_read_rests_on_its_bytes_one_by_one() {
    // The noise lies just where the encoder samples a large block.
    let mut rng = Rng::with_seed(1);
    let read: Vec<u8> = (0..251 * 200).map(|at| if at % 251 < 64 { rng.u8(..) } else { b'0' }).collect();
    let mut sorted = read.clone();
    sorted.sort_unstable();
    for history in [History::Names, History::Message] {
        let size = |read: &[u8]| send(&Raw, &deflate(6, history), &[read]).len();
        assert_eq!(size(&read), size(&sorted), "{history:?}");
    }
}
