//! Hadoop's `.snappy` and `.lz4` files, for reading.
//!
//! A group is its uncompressed length, then as many bare blocks as make it up, each after its own
//! length. Lengths are 4 big-endian bytes. There is no magic number, checksum or trailer.

use super::blocks::{Format, big_endian};
use super::{Error, Position};
use crate::buffer::Buffer;

/// 256 times Hadoop's default, yet less than any four bytes of text read as a length.
pub const MAX_BLOCK: usize = 64 << 20;

/// An empty group is a whole empty file. A page of them is what a crash leaves behind.
const MAX_EMPTY_RUN: usize = 1000;

/// Decodes a bare block of `most` bytes or fewer, and gives its length.
pub type Decompress = fn(block: &[u8], most: usize, out: &mut Buffer) -> Result<usize, Error>;

pub struct Groups {
    decompress: Decompress,
    /// The bytes that the open group has yet to give.
    left: usize,
    empty_run: usize,
}

impl Groups {
    pub fn new(decompress: Decompress) -> Self {
        Self { decompress, left: 0, empty_run: 0 }
    }

    /// A group's length counts as part of its first block.
    fn header_len(&self) -> usize {
        if self.left == 0 { 8 } else { 4 }
    }
}

impl Format for Groups {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        if self.left == 0 && big_endian(start, 0).is_none_or(|len| len == 0) {
            return Ok(4);
        }
        match big_endian(start, self.header_len() - 4) {
            None => Ok(self.header_len()),
            Some(len @ 1..=MAX_BLOCK) => Ok(self.header_len() + len),
            Some(_) => Err(Error::corrupt("neither a frame nor a Hadoop block")),
        }
    }

    fn decode(&mut self, block: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        let Some(body) = block.get(self.header_len()..) else {
            self.empty_run += 1;
            if self.empty_run > MAX_EMPTY_RUN {
                return Err(Error::corrupt("a run of zero bytes"));
            }
            return Ok(Position::Trailer);
        };
        if self.left == 0 {
            (self.left, self.empty_run) = (big_endian(block, 0).unwrap_or(0), 0);
        }
        self.left -= (self.decompress)(body, self.left.min(MAX_BLOCK), out)?;
        Ok(if self.left == 0 { Position::Trailer } else { Position::MidBlock })
    }
}
