//! Where each protocol's messages end and what their parts are, from messages whose parts are known.

mod amqp;
mod mqtt;
mod nats;
mod redis;
mod smf;

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use zipwire::protocol::{Ends, Error, Framer, Framing, Layout, Protocol, Session, Side};

use crate::{chunks, mixture};

/// In every login, and in ids, keys and inboxes, none of which may be a name.
const SECRET: &str = "s3cr3t";

#[derive(Clone, Debug, Default, PartialEq)]
struct Message {
    bytes: Vec<u8>,
    is_login: bool,
    topic: Vec<u8>,
    payload: Option<Vec<u8>>,
    is_delivery: bool,
    /// What a profile sees.
    opened: Vec<Vec<u8>>,
}

impl Message {
    fn plain(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    fn login(bytes: impl Into<Vec<u8>>) -> Self {
        Self { is_login: true, ..Self::plain(bytes) }
    }

    fn carrying(bytes: Vec<u8>, topic: &str, payload: &[u8], is_delivery: bool) -> Self {
        let (topic, opened) = (topic.into(), vec![payload.to_vec()]);
        Self { bytes, topic, payload: Some(payload.into()), is_delivery, opened, is_login: false }
    }
}

/// One direction of a connection, which checks all that holds for every protocol.
struct Reader {
    session: Rc<dyn Session>,
    source: Side,
    framer: Box<dyn Framer>,
    fragment: Vec<u8>,
    /// Of the fragment's first piece that was a login's.
    login_at: Option<usize>,
    unfinished: BTreeMap<u16, Message>,
    passed: Vec<u8>,
    names: Vec<Vec<u8>>,
}

impl Reader {
    fn new(protocol: &'static dyn Protocol, source: Side) -> Self {
        Self::of(&Framing::new(protocol, 1 << 20).open(), source)
    }

    fn of(session: &Rc<dyn Session>, source: Side) -> Self {
        Self {
            session: session.clone(),
            source,
            framer: session.framer(source),
            fragment: Vec::new(),
            login_at: None,
            unfinished: BTreeMap::new(),
            passed: Vec::new(),
            names: Vec::new(),
        }
    }

    /// The messages that end in `stream`, which comes in chunks that follow from `seed`.
    fn read(&mut self, stream: &[u8], seed: u64) -> Result<Vec<Message>, Error> {
        let mut messages = Vec::new();
        for mut chunk in
            if seed.is_multiple_of(4) { stream.chunks(1).collect() } else { chunks(stream, seed) }
        {
            while !chunk.is_empty() {
                let piece = self.framer.next(&mut chunk)?;
                self.login_at = self.login_at.or(piece.is_login.then_some(self.fragment.len()));
                assert!(piece.is_login || self.login_at.is_none());
                self.fragment.extend(&*piece.bytes);
                self.passed.extend(&*piece.bytes);
                if piece.ends != Ends::Nothing {
                    messages.extend(self.end_fragment(piece.ends));
                }
            }
        }
        Ok(messages)
    }

    fn end_fragment(&mut self, ends: Ends) -> Option<Message> {
        let (fragment, channel) = (std::mem::take(&mut self.fragment), self.session.channel(self.source));
        let layout = self.describe(&fragment);
        let mut message = self.unfinished.remove(&channel).unwrap_or_default();
        if let Some(at) = self.login_at.take() {
            assert!(find_secret(&fragment).is_none_or(|secret| secret >= at), "a secret passed unmarked");
            message.is_login = true;
        }
        assert!(message.topic.is_empty() || fragment.is_empty() || message.topic == layout.topic);
        message.bytes.extend(&fragment);
        message.payload = layout.payload.map(|payload| fragment[payload].into());
        if !fragment.is_empty() {
            (message.topic, message.is_delivery) = (layout.topic, layout.is_delivery);
        }
        if ends == Ends::Fragment {
            self.unfinished.insert(channel, message);
            return None;
        }
        let _ = self.session.envelope(self.source).open(&message.bytes, |it| message.opened.push(it.into()));
        Some(message)
    }

    /// Asks at each length, and no answer may contradict the last.
    fn describe(&mut self, fragment: &[u8]) -> Layout {
        let mut shorter = Layout::default();
        let reach = fragment.len().min(Layout::REACH);
        for len in (0..reach.min(300)).chain([reach]) {
            let mut layout = Layout::default();
            self.framer.describe(&fragment[..len], &mut layout);
            assert!(layout.names.starts_with(&shorter.names) && layout.is_delivery >= shorter.is_delivery);
            assert!(shorter.topic.is_empty() || shorter.topic == layout.topic);
            assert!(shorter.payload.is_none() || shorter.payload == layout.payload);
            assert!(layout.names.iter().flat_map(|name| [name.start, name.end]).chain([len]).is_sorted());
            assert!(shorter.length_field.is_empty() || shorter.length_field == layout.length_field);
            assert!(layout.length_field.start <= layout.length_field.end && layout.length_field.end <= len);
            shorter = layout;
        }
        assert_length_field(fragment, &shorter);
        for name in shorter.names.iter().filter(|name| !name.is_empty()) {
            assert_eq!(find_secret(&fragment[name.clone()]), None, "a name holds a value");
            assert!(shorter.payload.as_ref().is_none_or(|payload| name.end <= payload.start));
            self.names.push(fragment[name.clone()].into());
        }
        shorter
    }

    /// These messages pass unchanged, and are found to be what they are.
    #[track_caller]
    fn expect(&mut self, messages: &[Message], seed: u64) {
        let stream: Vec<u8> = messages.iter().flat_map(|message| message.bytes.clone()).collect();
        let found = self.read(&stream, seed).unwrap();
        for (found, sent) in found.iter().zip(messages) {
            assert_eq!(found, sent, "seed {seed}: {}", sent.bytes.escape_ascii());
        }
        assert!(found.len() == messages.len() && self.framer.at_boundary());
    }

    fn has_name(&self, name: &[u8]) -> bool {
        self.names.iter().any(|known| known == name)
    }
}

/// A payload has a length field before it. Any such field is outside the names, and holds a true length.
fn assert_length_field(message: &[u8], layout: &Layout) {
    let field = layout.length_field.clone();
    if field.is_empty() {
        return assert_eq!(layout.payload, None, "a payload has no length field");
    }
    assert!(layout.names.iter().all(|name| name.end <= field.start || field.end <= name.start));
    let payload = layout.payload.clone().unwrap_or(message.len()..message.len());
    assert!(field.end <= payload.start);
    // NATS counts its headers with the payload, from the end of the line.
    let line_len = memchr::memchr(b'\n', message).map_or(0, |index| index + 1);
    let lengths =
        [payload.len(), message.len(), message.len() - field.end, payload.end.saturating_sub(line_len)];
    let is_in_field = |length: usize| {
        let mut varint = Vec::new();
        leb128::write::unsigned(&mut varint, length as u64).unwrap();
        [varint, length.to_string().into(), (length as u32).to_be_bytes().into()]
            .contains(&message[field.clone()].into())
    };
    assert!(lengths.into_iter().any(is_in_field), "{field:?} of {}", message.escape_ascii());
}

#[test]
fn a_length_field_is_described_once_it_has_passed() {
    use zipwire::protocol::{kafka::Kafka, length32::Length32, redis::Redis};
    let cases: [(&dyn Protocol, &[u8], _); 4] = [
        (&Length32, b"\0\0\0\x02hi", 0..4),
        (&Kafka, b"\0\0\0\x0a\0\x12\0\0\0\0\0\x0e\0\0", 0..4),
        (&Redis, b"*3\n$3\nSET\r\n$1\nk\r\n$10\n0123456789\r\n", 18..20),
        (&Redis, b"*2\r\n$3\r\nGET\r\n$4\r\nkey0\r\n", 0..0),
    ];
    for (protocol, message, expected) in cases {
        let mut reader = Reader::new(protocol, Side::Client);
        assert_eq!(reader.read(message, 0).unwrap().len(), 1);
        assert_eq!(reader.describe(message).length_field, expected, "{protocol:?}");
    }
}

fn find_secret(bytes: &[u8]) -> Option<usize> {
    memchr::memmem::find(bytes, SECRET.as_bytes())
}

/// Runs `check` for each side with many seeds.
fn for_seeds(check: impl Fn(Side, &mut Rng)) {
    (0..150).for_each(|seed| Side::BOTH.into_iter().for_each(|side| check(side, &mut Rng::with_seed(seed))));
}

fn payload(rng: &mut Rng) -> Vec<u8> {
    let most = [1, 30, 300, 300, 300, 50_000][rng.usize(..6)];
    mixture(rng.u64(..), rng.usize(..most))
}

fn any_case(word: &str, rng: &mut Rng) -> String {
    word.chars().map(|letter| if rng.bool() { letter.to_ascii_lowercase() } else { letter }).collect()
}

/// Why a stream is refused, which must not depend on its chunks.
fn refusal(protocol: &'static dyn Protocol, source: Side, stream: &[u8]) -> String {
    let [one, other] = [0, 1].map(|seed| Reader::new(protocol, source).read(stream, seed).unwrap_err());
    assert_eq!(one, other);
    one.to_string()
}
