//! Every decoder, framer and encoder, on arbitrary wire bytes and on valid streams, whole or damaged.

#![no_main]

use fastrand::Rng;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use zipwire::codec::{Settings, decode_all};
use zipwire::message::{Encoding, History};
use zipwire::pipeline::Pipeline;
use zipwire::protocol::auto::Auto;
use zipwire::protocol::length32::Length32;
use zipwire::protocol::lines::Lines;
use zipwire::protocol::mqtt::Mqtt;
use zipwire::protocol::raw::Raw;
use zipwire::protocol::smf::Smf;
use zipwire::protocol::{Framing, Protocol, Side};
use zipwire_fuzz::{Run, chunks, settings};

/// Named one by one, because these pass their bytes on unchanged and others need not.
const PROTOCOLS: [&dyn Protocol; 6] = [&Raw, &Auto, &Smf, &Mqtt, &Lines, &Length32];

/// The input's first bytes choose the case, and the rest is the stream.
const CHOICES: usize = 16;

fuzz_target!(|bytes: &[u8]| {
    if let Some((choices, stream)) = bytes.split_at_checked(CHOICES) {
        check(&mut Unstructured::new(choices), stream).unwrap();
    }
});

fn check(choices: &mut Unstructured, stream: &[u8]) -> Result<()> {
    let (is_wire, decoding) = (choices.arbitrary()?, settings(choices)?);
    let framing = Framing::new(*choices.choose(&PROTOCOLS)?, 1 << choices.int_in_range(4..=20)?);
    let history =
        *choices.choose(&[History::Shared, History::SharedExceptLogins, History::Names, History::Message])?;
    let encoding = Encoding { settings: settings(choices)?, history };
    let mut rng = Rng::with_seed(choices.arbitrary()?);
    match is_wire {
        true => transcode(stream, &decoding, &framing, &encoding, &mut rng),
        false => round_trip(stream, &framing, &encoding, &mut rng),
    };
    Ok(())
}

/// Neither chunking, framing nor encoding changes what a stream says, or makes a bad one good.
fn transcode(
    wire: &[u8],
    decoding: &Settings,
    framing: &Framing,
    encoding: &Encoding,
    rng: &mut Rng,
) -> Option<()> {
    let whole = Run::of(receiver(decoding), &[wire])?;
    let chunked = Run::of(receiver(decoding), &chunks(wire, rng))?;
    assert_eq!(whole.result.is_ok(), chunked.result.is_ok(), "{:?}, {:?}", whole.result, chunked.result);
    agree(&chunked.output, &whole.output, whole.result.is_ok());

    let run = Run::of(pipeline(framing, Some(decoding), Some(encoding)), &chunks(wire, rng))?;
    let delivered = decode_all(&encoding.settings, &run.output, usize::MAX).unwrap().unwrap();
    assert!(run.result.is_err() || whole.result.is_ok());
    agree(&delivered, &whole.output, run.result.is_ok());
    Some(())
}

/// What is framed arrives at each pause, and later damage never takes it back.
fn round_trip(data: &[u8], framing: &Framing, encoding: &Encoding, rng: &mut Rng) -> Option<()> {
    let pieces = chunks(data, rng);
    let framed = Run::of(pipeline(framing, None, None), &pieces)?;
    assert!(data.starts_with(&framed.output) && (framed.result.is_err() || framed.output == data));

    let Run { output: mut wire, pauses, result } = Run::of(pipeline(framing, None, Some(encoding)), &pieces)?;
    assert_eq!(result, framed.result);
    let received = Run::of(receiver(&encoding.settings), &chunks(&wire, rng))?;
    assert!(received.result.is_ok() && received.output == framed.output);

    let pause = rng.choice(0..pauses.len())?;
    let at = rng.choice(pauses[pause]..wire.len())?;
    match rng.bool() {
        true => wire[at] ^= rng.u8(1..),
        false => wire.truncate(at),
    }
    let damaged = Run::of(receiver(&encoding.settings), &chunks(&wire, rng))?;
    assert!(damaged.output.starts_with(&data[..framed.pauses[pause]]));
    Some(())
}

/// After a fault, either may have stopped sooner.
fn agree(one: &[u8], other: &[u8], in_full: bool) {
    assert!(if in_full { one == other } else { one.starts_with(other) || other.starts_with(one) });
}

fn receiver(decoding: &Settings) -> Pipeline {
    pipeline(&Framing::new(&Raw, 0), Some(decoding), None)
}

fn pipeline(framing: &Framing, decoding: Option<&Settings>, encoding: Option<&Encoding>) -> Pipeline {
    Pipeline::new(&framing.open(), Side::Client, decoding, encoding)
}
