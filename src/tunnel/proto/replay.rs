//! Records that the peer has not acknowledged, kept to be sent again on a new link.

use std::collections::VecDeque;

use super::memory::MemoryReservation;
use super::wire::Message;

/// Capacity that needs no reservation. It exceeds what the peer may receive before it must send an ACK.
const MIN_CAPACITY: usize = 320 << 10;
const MAX_CAPACITY: usize = 32 << 20;
const CAPACITY_STEP: usize = 256 << 10;

/// Small records share an allocation of up to this size, or they would cost far more than their bytes.
const CHUNK_LEN: usize = 4 << 10;

pub(super) struct ReplayBuffer {
    /// Whole records, each chunk with its offset in the bytes of all records.
    chunks: VecDeque<(u64, Vec<u8>)>,
    end: u64,
    memory: MemoryReservation,
}

impl ReplayBuffer {
    pub(super) fn new(memory: MemoryReservation) -> Self {
        Self { chunks: VecDeque::new(), end: 0, memory }
    }

    /// The offset after the last record.
    pub(super) fn get_end(&self) -> u64 {
        self.end
    }

    /// An empty `record` is ignored.
    pub(super) fn push(&mut self, record: &[u8]) {
        if record.is_empty() {
            return;
        }
        let (message, start) = (Message::Record(record).to_vec(), self.end);
        self.end += message.len() as u64;
        match self.chunks.back_mut() {
            Some((_, last)) if last.len() + message.len() <= CHUNK_LEN => last.extend(message),
            _ => self.chunks.push_back((start, message)),
        }
        if self.is_full() && self.len() < MAX_CAPACITY {
            // If it is refused, the sender waits for an ACK.
            let _ = self.memory.try_grow(CAPACITY_STEP);
        }
    }

    /// The record that starts at `offset`, and any others in its chunk.
    pub(super) fn get_records_at(&self, offset: u64) -> Option<&[u8]> {
        let (index, chunk_offset) = self.find_chunk(offset)?;
        Some(&self.chunks[index].1[chunk_offset..])
    }

    /// Returns false unless `offset` is the end of a record, and no less than the previous one.
    pub(super) fn acknowledge(&mut self, offset: u64) -> bool {
        match self.find_chunk(offset) {
            Some((index, chunk_offset)) if is_whole_records(&self.chunks[index].1[..chunk_offset]) => {
                self.chunks.drain(..index);
                self.chunks[0].0 = offset;
                self.chunks[0].1.drain(..chunk_offset);
            }
            None if offset == self.end => self.chunks.clear(),
            _ => return false,
        }
        self.chunks.shrink_to(2 * self.chunks.len());
        self.memory.shrink(self.memory.get_size().saturating_sub(self.len() / CAPACITY_STEP * CAPACITY_STEP));
        true
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= MIN_CAPACITY + self.memory.get_size()
    }

    fn len(&self) -> usize {
        self.chunks.front().map_or(0, |(start, _)| (self.end - start) as usize)
    }

    /// The index of the chunk that holds the byte at `offset`, and its offset there.
    fn find_chunk(&self, offset: u64) -> Option<(usize, usize)> {
        let index = self.chunks.partition_point(|(start, _)| *start <= offset).checked_sub(1)?;
        (offset < self.end).then(|| (index, (offset - self.chunks[index].0) as usize))
    }
}

fn is_whole_records(mut bytes: &[u8]) -> bool {
    while let Ok(Some((_, len))) = Message::read(bytes) {
        bytes = &bytes[len..];
    }
    bytes.is_empty()
}
