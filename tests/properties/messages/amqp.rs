use std::collections::VecDeque;

use zipwire::protocol::amqp::Amqp;

use super::*;

fn frame(kind: u8, channel: u16, contents: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(contents.len() as u32).to_be_bytes(), contents, &[0xce]].concat()
}

fn method(channel: u16, [class, method]: [u8; 2], arguments: &[u8]) -> Vec<u8> {
    frame(1, channel, &[&[0, class, 0, method], arguments].concat())
}

fn header(channel: u16, body_size: u64) -> Vec<u8> {
    frame(2, channel, &[&[0, 60, 0, 0][..], &body_size.to_be_bytes(), b"\0\x80\x06s3cr3t"].concat())
}

/// A message, and its frames.
fn message(source: Side, channel: u16, rng: &mut Rng) -> (Message, Vec<Vec<u8>>) {
    let alone = |message: Message| (message.clone(), vec![message.bytes]);
    let (id, before): (_, &[u8]) = match (source, rng.u8(..5)) {
        (_, 0) if channel == 0 => return alone(Message::plain(frame(8, 0, b""))),
        _ if channel == 0 => {
            return alone(Message::login(method(
                0,
                [10, [11, 20, 21, 70][rng.usize(..4)]],
                SECRET.as_bytes(),
            )));
        }
        (_, 0) => return alone(Message::plain(method(channel, [60, 80], SECRET.as_bytes()))),
        (Side::Client, _) => (40, b"\0\0"),
        (Side::Broker, 1) => (50, b"\x01\x38\x08NO_ROUTE"),
        (Side::Broker, 2) => (71, b"..s3cr3t\0"),
        (Side::Broker, _) => (60, b"\x06s3cr3t..s3cr3t\0"),
    };
    let (key, body) = (["eur", "amq.gen-s3cr3t"][rng.usize(..2)], payload(rng));
    let arguments = [before, b"\x05ticks", &[key.len() as u8], key.as_bytes(), b"\0"].concat();
    let mut frames = vec![method(channel, [60, id], &arguments), header(channel, body.len() as u64)];
    frames.extend(body.chunks(rng.usize(100..1000)).map(|part| frame(3, channel, part)));
    let mut message = Message::carrying(frames.concat(), &format!("ticks/{key}"), &body, id >= 60);
    message.payload.take_if(|_| frames.len() != 3);
    (message, frames)
}

#[test]
fn interleaved_frames_make_whole_messages() {
    for_seeds(|source, rng| {
        let (mut stream, mut sent) =
            (b"AMQP\0\0\x09\x01".to_vec(), vec![Message::plain(*b"AMQP\0\0\x09\x01")]);
        let mut channels = [0, 1, 2, 65535].map(|id| (id, Message::default(), VecDeque::new()));
        let mut turn = 0;
        while sent.len() < 12 || channels.iter().any(|(_, _, frames)| !frames.is_empty()) {
            turn = if rng.bool() { turn } else { rng.usize(..4) };
            let (id, current, frames) = &mut channels[turn];
            if frames.is_empty() && sent.len() < 12 {
                let (next, its_frames) = message(source, *id, rng);
                (*current, *frames) = (next, its_frames.into());
            }
            if let Some(frame) = frames.pop_front() {
                stream.extend(frame);
                sent.extend(frames.is_empty().then(|| current.clone()));
            }
        }
        let mut reader = Reader::new(&Amqp, source);
        assert_eq!(reader.read(&stream, rng.u64(..)).unwrap(), sent);
        assert!(reader.passed == stream && reader.framer.at_boundary());
    });
}

#[test]
fn content_is_unfinished_until_its_body_comes_or_it_is_abandoned() {
    let begun = [method(1, [60, 40], b"\0\0\x01x\x01k\0"), header(1, 1 << 20), frame(8, 0, b"")].concat();
    for (ending, count) in [(method(1, [20, 40], b""), 2), (method(0, [10, 50], b""), 1)] {
        let mut reader = Reader::new(&Amqp, Side::Client);
        reader.read(&begun, 0).unwrap();
        assert!(!reader.framer.at_boundary() && reader.has_name(b"\x01x\x01k"));
        assert_eq!(reader.read(&ending, 0).unwrap().len(), count);
        assert!(reader.framer.at_boundary());
    }
}

#[test]
fn what_cannot_be_framed_is_refused_with_its_cause() {
    let refusal = |stream: &[u8]| refusal(&Amqp, Side::Client, stream);
    assert!(
        refusal(b"AMQP\0\x01\0\0").contains("AMQP 1.0") && refusal(b"AMQP\x03\x01\0\0").contains("AMQP 1.0")
    );
    assert!(refusal(b"GET /").contains("type is unknown"));
    assert!(refusal(b"\x08\0\0\0\0\0\0\0").contains("doesn't end"));
    for size in [(1 << 20) + 1, u64::MAX] {
        let stream = [method(1, [60, 40], b"\0\0\0\0\0"), frame(8, 0, b""), header(1, size)].concat();
        assert!(refusal(&stream).contains("max_message"));
    }
}
