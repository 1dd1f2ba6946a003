//! Telling whether a stream stops at zlib's `Z_PARTIAL_FLUSH`.
//!
//! That flush follows the data with an empty fixed block, and sends whole bytes only. Up to seven
//! of the block's ten bits wait for the next message, so a peer that closes never sends them.

use super::Container;

/// Lowest bit first: not final, fixed codes, and the seven zeros that end a block.
const EMPTY_FIXED_BLOCK: u64 = 0b010;
const BITS_SENT: std::ops::Range<u32> = 3..10;

/// The lengths of the empty stored block that a sync flush ends in, as the top half of `latest`.
const SYNC_FLUSH: u64 = 0xffff_0000;

/// The end of the input so far.
pub struct Tail {
    /// The newest byte is the highest.
    latest: u64,
    /// How many of those bits follow a block's end. `None` where no partial flush can come.
    since_block: Option<u32>,
}

impl Tail {
    pub fn new(container: Container) -> Self {
        // The end of a container's header is reported as that of a block.
        Self { latest: 0, since_block: (container == Container::Raw).then_some(0) }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        for &byte in &bytes[bytes.len().saturating_sub(8)..] {
            self.latest = self.latest >> 8 | u64::from(byte) << 56;
            self.since_block = self.since_block.map(|bits| bits + 8).filter(|bits| *bits < BITS_SENT.end);
        }
    }

    pub fn end_block(&mut self, unused_bits: u32, was_empty: bool) {
        // zlib does not flush again with nothing new, so what follows a sync flush is a message.
        let is_sync_flush = was_empty && self.latest >> 32 == SYNC_FLUSH;
        self.since_block = (!is_sync_flush).then_some(unused_bits);
    }

    pub fn is_partial_flush(&self) -> bool {
        self.since_block
            .is_some_and(|bits| BITS_SENT.contains(&bits) && self.latest >> (64 - bits) == EMPTY_FIXED_BLOCK)
    }
}
