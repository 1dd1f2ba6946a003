//! What every framer must do, through the whole pipeline.

use proptest::collection::vec;
use proptest::prelude::*;
use zipwire::codec::{Codec, End, Medium, Settings, decode_all};
use zipwire::message::{Encoding, History};
use zipwire::pipeline::{FaultKind, Pipeline};
use zipwire::protocol::length32::Length32;
use zipwire::protocol::lines::Lines;
use zipwire::protocol::mqtt::Mqtt;
use zipwire::protocol::smf::Smf;
use zipwire::protocol::{self, Framing, Protocol, Side, smf::login};

use crate::{chunks, data, encode, feed, make, mixture, pump, seeded, settings};

const FRAMED: [&dyn Protocol; 4] = [&Smf, &Mqtt, &Lines, &Length32];

pub fn frame(protocol: &'static dyn Protocol, body: &[u8], is_login: bool) -> Vec<u8> {
    let len = body.len() as u32;
    match protocol.name() {
        "smf" => {
            [&[3, 0x8d - u8::from(is_login), 0, 1, 0, 0, 0, 12][..], &(12 + len).to_be_bytes(), body].concat()
        }
        "mqtt" => {
            let digits = len.max(1).ilog(128) + 1;
            let varint = (0..digits)
                .map(|digit| (len >> (7 * digit)) as u8 & 0x7f | if digit + 1 < digits { 0x80 } else { 0 });
            [if is_login { 0x10 } else { 0x30 }]
                .into_iter()
                .chain(varint)
                .chain(body.iter().copied())
                .collect()
        }
        "lines" => body.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).chain(*b"\n").collect(),
        _ => [&len.to_be_bytes(), body].concat(),
    }
}

fn pipeline(
    protocol: &'static dyn Protocol,
    max: usize,
    decoding: Option<&Settings>,
    encoding: Option<&Encoding>,
) -> Pipeline {
    Pipeline::new(&Framing::new(protocol, max).open(), Side::Client, decoding, encoding)
}

fn framed() -> impl Strategy<Value = &'static dyn Protocol> {
    prop::sample::select(&FRAMED[..])
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn messages_in_any_chunks_pass_whole_and_are_counted(
        protocol in framed(), codec in settings(&Codec::ALL), history in prop::sample::select(&[History::Shared, History::Names, History::Message][..]), bodies in vec(data(300_000), 0..5), seed: u64
    ) {
        let stream: Vec<u8> = bodies.iter().flat_map(|body| frame(protocol, body, false)).collect();
        let encoding = Encoding { settings: make(codec), history };
        let mut sender = pipeline(protocol, 1 << 20, None, Some(&encoding));
        let (wire, sent) = pump(&mut sender, &chunks(&stream, seed));
        let mut receiver = pipeline(protocol, 1 << 20, Some(&encoding.settings), None);
        let (delivered, received) = pump(&mut receiver, &chunks(&wire, !seed));
        prop_assert!(sent.is_ok() && received.is_ok() && delivered == stream);
        prop_assert_eq!([sender.take_message_count(), receiver.take_message_count()], [bodies.len() as u64; 2]);
    }

    #[test]
    fn a_cut_inside_a_message_is_never_a_clean_end(protocol in framed(), body in data(200)) {
        let (settings, message) = (Settings::new(Codec::Deflate, Medium::Link), frame(protocol, &body, false));
        for cut in 1..message.len() {
            let stream = [&message, &message[..cut]].concat();
            let wire = encode(&settings, [(&stream[..], End::Flush)]).concat();
            let (delivered, result) = pump(&mut pipeline(protocol, 1 << 20, Some(&settings), None), &[&wire]);
            prop_assert_eq!(result.unwrap_err().kind, FaultKind::Frame(protocol::Error::Truncated));
            // Only half a line is held back: it would be taken for a whole one.
            prop_assert_eq!(&delivered, if protocol.name() == "lines" { &message } else { &stream });
        }
    }

    #[test]
    fn max_message_is_exact(protocol in framed(), max in 20..20_000usize, seed: u64) {
        let fits = max - if protocol.name() == "smf" { 12 } else { 0 };
        let [good, bad] = [fits, fits + 1].map(|len| frame(protocol, &mixture(seed, len), false));
        let (delivered, result) = pump(&mut pipeline(protocol, max, None, None), &chunks(&[&good[..], &bad].concat(), seed));
        prop_assert_eq!(result.unwrap_err().kind, FaultKind::Frame(protocol::Error::TooLarge { size: max + 1, limit: max }));
        prop_assert!(delivered.starts_with(&good) && delivered.len() < good.len() + 12);
    }

    #[test]
    fn kept_apart_no_message_helps_another_even_in_one_read(protocol in framed(), codec in settings(&Codec::ALL), body in data(3000)) {
        let (message, encoding) = (frame(protocol, &body, false), Encoding { settings: make(codec), history: History::Message });
        let size = |count| pump(&mut pipeline(protocol, 1 << 20, None, Some(&encoding)), &[&message.repeat(count)]).0.len();
        prop_assert_eq!(size(4) - size(3), size(2) - size(1));
        prop_assert!(size(2) - size(1) + 16 >= size(1));
    }

    #[test]
    fn any_bytes_pass_unchanged_or_fail_without_a_panic(protocol in prop::sample::select(protocol::ALL), bytes in vec(prop_oneof![0..4u8, any::<u8>(), Just(0x8c)], 0..60), seed: u64) {
        let (delivered, result) = pump(&mut pipeline(protocol, 1 << 20, None, None), &chunks(&bytes, seed));
        prop_assert!(bytes.starts_with(&delivered) && (result.is_err() || delivered == bytes));
    }

    #[test]
    fn rewriting_any_login_keeps_its_length_right(body in vec(prop_oneof![4 => Just(0u8), 1 => 0..10u8, 1 => Just(0x95)], 0..40)) {
        let mut message = frame(&Smf, &body, true);
        let _ = (login::take_request(&mut message), login::response_code(&message), login::offers_compression(&message));
        if login::offer_compression(&mut message).is_ok() {
            prop_assert_eq!(protocol::smf::declared_length(&message), Some(message.len()));
            prop_assert_eq!(login::offers_compression(&message), Ok(true));
        }
    }
}

#[test]
fn under_tls_a_login_neither_uses_nor_joins_a_shared_history() {
    let mut secret = [0; 400];
    fastrand::Rng::with_seed(1).fill(&mut secret);
    for protocol in [&Smf as &dyn Protocol, &Mqtt] {
        for codec in [Codec::Deflate, Codec::Zlib, Codec::Gzip, Codec::Zstd, Codec::Lz4] {
            let encoding = Encoding {
                settings: Settings::new(codec, Medium::Link),
                history: History::SharedExceptLogins,
            };
            let (mut sender, mut sent) = (pipeline(protocol, 1 << 20, None, Some(&encoding)), Vec::new());
            let shrinks = [false, true, false, false].map(|is_login| {
                let (before, message) = (sender.output().len(), frame(protocol, &secret, is_login));
                feed(&mut sender, &message).unwrap();
                sent.extend(message);
                sender.output().len() - before < secret.len()
            });
            assert_eq!(shrinks, [false, false, false, true], "{codec}");
            assert_eq!(decode_all(&encoding.settings, sender.output(), usize::MAX), Ok(Some(sent)));
        }
    }
}

#[test]
fn an_unterminated_last_line_passes_only_after_a_trailer_or_uncompressed() {
    assert_eq!(pump(&mut pipeline(&Lines, 100, None, None), &[b"a\nb"]), (b"a\nb".to_vec(), Ok(())));
    for codec in Codec::ALL {
        let settings = Settings::new(codec, Medium::Link);
        let wire = encode(&settings, [(&b"a\nb"[..], End::Stream)]).concat();
        assert_eq!(
            pump(&mut pipeline(&Lines, 100, Some(&settings), None), &[&wire]),
            (b"a\nb".to_vec(), Ok(()))
        );
    }
}
