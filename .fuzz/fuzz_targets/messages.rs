//! Every protocol's framer, descriptions and envelopes, on both directions of a connection.

#![no_main]

use fastrand::Rng;
use libfuzzer_sys::fuzz_target;
use zipwire::protocol::{self, Ends, Error, Framer, Framing, Layout, Protocol, Side};
use zipwire_fuzz::chunks;

// A byte for the protocol and one for the chunks, then the client's stream and the broker's.
fuzz_target!(|bytes: &[u8]| {
    let [choice, seed, streams @ ..] = bytes else { return };
    let protocol = protocol::ALL[usize::from(*choice) % protocol::ALL.len()];
    let parting = streams.windows(PARTING.len()).position(|bytes| bytes == PARTING);
    let streams = parting.map_or([streams; 2], |at| [&streams[..at], &streams[at + PARTING.len()..]]);
    let mut rng = Rng::with_seed((*seed).into());
    let whole = read(protocol, streams.map(|stream| vec![stream]));
    let chunked = read(protocol, streams.map(|stream| chunks(stream, &mut rng)));
    if protocol.is_framed() {
        assert_eq!(whole, chunked);
    }
});

const PARTING: &[u8] = b"====";

#[derive(Debug, PartialEq)]
struct Unit {
    bytes: Vec<u8>,
    ends: Ends,
    is_login: bool,
    layout: Layout,
}

/// The messages and fragments up to the first error, and whether there was none.
fn read(protocol: &'static dyn Protocol, streams: [Vec<&[u8]>; 2]) -> (Vec<Unit>, bool) {
    let (session, mut units) = (Framing::new(protocol, 1 << 16).open(), Vec::new());
    let result: Result<(), Error> = Side::BOTH.into_iter().zip(streams).try_for_each(|(source, stream)| {
        let (mut framer, mut passed) = (session.framer(source), Vec::new());
        for mut chunk in stream {
            while !chunk.is_empty() || framer.is_busy() {
                let piece = framer.next(&mut chunk)?;
                passed.extend_from_slice(&piece.bytes);
                if piece.ends != Ends::Nothing {
                    let bytes = std::mem::take(&mut passed);
                    let layout = describe(&mut *framer, &bytes);
                    let _ = session.envelope(source).open(&bytes, |_| {});
                    units.push(Unit { bytes, ends: piece.ends, is_login: piece.is_login, layout });
                }
            }
        }
        describe(&mut *framer, &passed);
        Ok(())
    });
    (units, result.is_ok())
}

/// No start of a message contradicts a shorter one.
fn describe(framer: &mut dyn Framer, message: &[u8]) -> Layout {
    let mut shorter = Layout::default();
    for len in (0..message.len().min(100)).chain([message.len()]) {
        let mut layout = Layout::default();
        framer.describe(&message[..len], &mut layout);
        assert!(layout.names.iter().flat_map(|name| [name.start, name.end]).chain([len]).is_sorted());
        assert!(layout.payload.as_ref().is_none_or(|payload| payload.start <= payload.end));
        assert!(layout.names.starts_with(&shorter.names) && layout.is_delivery >= shorter.is_delivery);
        assert!(shorter.topic.is_empty() || shorter.topic == layout.topic);
        assert!(shorter.payload.is_none() || shorter.payload == layout.payload);
        shorter = layout;
    }
    shorter
}
