//! Seeded properties of the core, with no sockets.

mod codecs;
mod connection;
mod deflate;
mod framers;
mod kafka;
mod messages;
mod names;
mod tokens;
mod tunnel;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zipwire::buffer::Buffer;
use zipwire::codec::{Codec, End, Medium, Settings};
use zipwire::pipeline::{Fault, Pipeline};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(55003),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

/// Noise, runs, text and copies from any distance, up to `max` bytes and often far fewer.
fn data(max: usize) -> impl Strategy<Value = Data> {
    (any::<u64>(), prop_oneof![0..40usize, 0..max.min(3000), 0..max])
        .prop_map(|(seed, len)| Data(seed, mixture(seed, len)))
}

/// Prints as the call that makes it again.
struct Data(u64, Vec<u8>);

impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "mixture({}, {})", self.0, self.1.len())
    }
}

impl std::ops::Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.1
    }
}

fn mixture(seed: u64, len: usize) -> Vec<u8> {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
    while bytes.len() < len {
        let scale = rng.u32(1..14);
        let run = rng.usize(1..=1 << scale);
        match rng.u8(..8) {
            0 => bytes.extend((0..run).map(|_| rng.u8(..))),
            1 => bytes.extend(vec![rng.u8(..); run]),
            2 | 3 => bytes.extend((0..run).map(|_| b"eeetao {}\":,\n0123"[rng.usize(..17)])),
            _ if bytes.is_empty() => {}
            _ => {
                let distance = rng.usize(1..=bytes.len().min(70_000));
                (0..run.min(600)).for_each(|_| bytes.push(bytes[bytes.len() - distance]));
            }
        }
    }
    bytes.truncate(len);
    bytes
}

/// `bytes` in pieces whose sizes, from one byte up, follow from `seed`.
fn chunks(mut bytes: &[u8], seed: u64) -> Vec<&[u8]> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let largest = (1usize << rng.u32(0..19)).max(bytes.len() / 200);
    std::iter::from_fn(|| {
        bytes.split_off(..rng.usize(1..=largest).min(bytes.len())).filter(|chunk| !chunk.is_empty())
    })
    .collect()
}

fn settings(codecs: &'static [Codec]) -> impl Strategy<Value = (Codec, i32, Medium)> {
    prop::sample::select(codecs).prop_flat_map(|codec| {
        (Just(codec), codec.levels(), prop_oneof![3 => Just(Medium::Link), 1 => Just(Medium::File)])
    })
}

fn make((codec, level, medium): (Codec, i32, Medium)) -> Settings {
    Settings { level, ..Settings::new(codec, medium) }
}

/// What the encoder gives for each piece.
fn encode<'a>(settings: &Settings, pieces: impl IntoIterator<Item = (&'a [u8], End)>) -> Vec<Vec<u8>> {
    let mut encoder = settings.encoder();
    let encode = |(piece, end)| {
        let mut out = Buffer::default();
        encoder.encode(piece, end, &mut out).unwrap();
        out.to_vec()
    };
    pieces.into_iter().map(encode).collect()
}

/// Drives a pipeline as the relay does, with a pause after each chunk and then an end.
fn pump(pipeline: &mut Pipeline, chunks: &[&[u8]]) -> (Vec<u8>, Result<(), Fault>) {
    let result =
        chunks.iter().try_for_each(|chunk| feed(pipeline, chunk)).and_then(|()| pipeline.end_input());
    pipeline.flush().unwrap();
    (pipeline.output().to_vec(), result)
}

fn feed(pipeline: &mut Pipeline, chunk: &[u8]) -> Result<(), Fault> {
    pipeline.input().extend(chunk);
    while pipeline.has_work() {
        pipeline.step(false)?;
    }
    pipeline.flush()
}
