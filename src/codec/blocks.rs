//! Decoding for formats whose headers give each block's length.
//!
//! The library sees one whole block at a time. So sizes are checked before it allocates, a
//! damaged block yields nothing, and it can't lose the output of the good block before it.

use super::{Decoder, Error, Limit, Position};
use crate::buffer::{Buffer, CHUNK};

/// A tiny frame can cost as much to begin as a large one.
const MAX_BLOCKS_PER_CALL: usize = 512;

pub trait Format {
    /// The length of the block (or header) that begins with `start`. While `start` is too short
    /// to tell, any greater length that the block must have.
    fn measure(&self, start: &[u8]) -> Result<usize, Error>;

    /// Decodes one whole block, and says whether it ends a stream.
    fn decode(&mut self, block: &[u8], out: &mut Buffer) -> Result<Position, Error>;

    /// What it keeps between blocks.
    fn memory(&self) -> usize {
        0
    }
}

pub fn decoder(format: impl Format + 'static) -> Box<dyn Decoder> {
    Box::new(Blocks { format, partial: Buffer::default(), position: Position::FlushPoint })
}

struct Blocks<F> {
    format: F,
    partial: Buffer,
    position: Position,
}

impl<F: Format> Decoder for Blocks<F> {
    fn decode(&mut self, input: &mut &[u8], out: &mut Buffer) -> Result<(), Error> {
        for _ in 0..MAX_BLOCKS_PER_CALL {
            if input.is_empty() || out.len() >= CHUNK {
                break;
            }
            if self.partial.is_empty()
                && let Some(block) = input.split_off(..self.format.measure(input)?)
            {
                self.position = self.format.decode(block, out)?;
                continue;
            }
            let missing = self.format.measure(&self.partial)? - self.partial.len();
            let (more, rest) = input.split_at(missing.min(input.len()));
            self.partial.extend(more);
            *input = rest;
            if self.format.measure(&self.partial)? == self.partial.len() {
                self.position = self.format.decode(&self.partial, out)?;
                self.partial.clear();
            }
        }
        self.partial.shrink();
        Ok(())
    }

    fn position(&self) -> Position {
        if self.partial.is_empty() { self.position } else { Position::MidBlock }
    }

    fn memory(&self) -> usize {
        let awaited = if self.partial.is_empty() { Ok(0) } else { self.format.measure(&self.partial) };
        self.format.memory() + awaited.unwrap_or(0)
    }
}

/// The little-endian integer in `bytes[at..at + len]`, if they have arrived.
pub fn little_endian(bytes: &[u8], at: usize, len: usize) -> Option<u64> {
    let field = bytes.get(at..at + len)?;
    Some(field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The big-endian length in `bytes[at..at + 4]`, if they have arrived.
pub fn big_endian(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// Whether `start` can be the start of `magic`, so that a wrong stream fails at its first byte.
pub fn begins_like(start: &[u8], magic: &[u8]) -> bool {
    start.iter().zip(magic).all(|(a, b)| a == b)
}

/// zstd and lz4 share these frames, which carry other programs' metadata.
pub fn is_skippable_frame(start: &[u8]) -> bool {
    matches!(start, [0x50..=0x5f, rest @ ..] if begins_like(rest, &[0x2a, 0x4d, 0x18]))
}

pub fn measure_skippable_frame(start: &[u8], limit: Limit) -> Result<usize, Error> {
    Ok(8 + limit.admit(little_endian(start, 4, 4).unwrap_or(0))?)
}
