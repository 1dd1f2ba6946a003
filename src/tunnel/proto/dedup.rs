//! Deliveries that have crossed once, and can be referenced in place of being sent again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::error::{ProtocolError, StreamError};
use super::memory::MemoryReservation;
use super::streams::StreamKey;
use super::wire::PatchShape;
use crate::message::MessagePart;

/// How long an entry may be referenced. Brokers write to their subscribers in turn.
const ENTRY_LIFETIME: Duration = Duration::from_secs(2);

/// The limit on one direction's entries, each counted with its overhead.
const MAX_TABLE_SIZE: usize = 4 << 20;
const ENTRY_OVERHEAD: usize = 128;

/// The size of the sender's table that needs no reservation.
const MIN_TABLE_SIZE: usize = 32 << 10;

/// A full table evicts this much more than it must, because each eviction takes a frame.
const EVICTION_STEP: usize = 32 << 10;

/// The entries, as both ends store them. They are numbered from 0 in the order of insertion.
#[derive(Default)]
pub(super) struct DedupTable {
    entries: VecDeque<Box<[u8]>>,
    first_number: u64,
    size: usize,
}

impl DedupTable {
    pub(super) fn insert(&mut self, data: &[u8]) -> Result<(), StreamError> {
        let size = self.size + data.len() + ENTRY_OVERHEAD;
        if size > MAX_TABLE_SIZE {
            return Err(StreamError::DedupTableFull { size, limit: MAX_TABLE_SIZE });
        }
        self.entries.push_back(data.into());
        self.size = size;
        Ok(())
    }

    pub(super) fn get(&self, entry: u64) -> Result<&[u8], StreamError> {
        let index = entry.checked_sub(self.first_number).and_then(|index| usize::try_from(index).ok());
        Ok(index.and_then(|index| self.entries.get(index)).ok_or(StreamError::UnknownEntry { entry })?)
    }

    pub(super) fn remove_oldest(&mut self, count: usize) -> Result<(), ProtocolError> {
        if count > self.entries.len() {
            return Err(ProtocolError::InvalidForget { count, len: self.entries.len() });
        }
        self.size -= self.entries.drain(..count).map(|entry| entry.len() + ENTRY_OVERHEAD).sum::<usize>();
        self.entries.shrink_to(4 * self.entries.len());
        self.first_number += count as u64;
        Ok(())
    }

    /// In bytes, with overhead.
    pub(super) fn get_size(&self) -> usize {
        self.size
    }
}

/// The sender's table, with an index by digest.
pub(super) struct DedupIndex {
    table: DedupTable,
    metadata: VecDeque<EntryMetadata>,
    numbers_by_digest: HashMap<u64, u64>,
    /// Entries that we have evicted and the peer still stores: their count, and their size.
    unannounced_count: usize,
    unannounced_size: usize,
    memory: MemoryReservation,
}

struct EntryMetadata {
    digest: u64,
    inserted: Instant,
    header_len: usize,
    trailer_len: usize,
    /// A sparse bit set of the streams that have been sent it: each word with its index.
    recipients: Vec<(usize, u64)>,
}

impl DedupIndex {
    pub(super) fn new(memory: MemoryReservation) -> Self {
        let (table, metadata, numbers_by_digest) = Default::default();
        Self { table, metadata, numbers_by_digest, unannounced_count: 0, unannounced_size: 0, memory }
    }

    /// The payload length of the entry with `digest`. A copy must be split where its original was.
    pub(super) fn get_payload_len(&self, digest: u64, now: Instant) -> Option<usize> {
        let index = self.find_index(digest, now)?;
        let EntryMetadata { header_len, trailer_len, .. } = self.metadata[index];
        Some(self.table.entries[index].len() - header_len - trailer_len)
    }

    /// The entry that `part` is a copy of, with a shape if its header or trailer differs.
    ///
    /// A stream never gets an entry twice: the record's size would show that two of its messages are equal.
    pub(super) fn find(
        &mut self,
        digest: u64,
        part: &MessagePart,
        key: StreamKey,
        now: Instant,
    ) -> Option<(u64, Option<PatchShape>)> {
        let index = self.find_index(digest, now)?;
        let (entry, metadata) = (&self.table.entries[index], &mut self.metadata[index]);
        let EntryMetadata { header_len, trailer_len, .. } = *metadata;
        if entry[header_len..entry.len() - trailer_len] != part.data[part.payload.clone()]
            || !metadata.add_recipient(key)
        {
            return None;
        }
        let (header, trailer) = (&part.data[..part.payload.start], &part.data[part.payload.end..]);
        let is_identical = (header, trailer) == (&entry[..header_len], &entry[entry.len() - trailer_len..]);
        let shape = PatchShape { header_len, trailer_len, run_trailer_len: trailer.len() };
        Some((self.table.first_number + index as u64, (!is_identical).then_some(shape)))
    }

    /// Returns false if there is no memory for it. Otherwise the caller must send any FORGET, and then KEEP.
    pub(super) fn insert(&mut self, digest: u64, part: &MessagePart, key: StreamKey, now: Instant) -> bool {
        let size = part.data.len() + ENTRY_OVERHEAD;
        if self.table.size + size > MAX_TABLE_SIZE {
            self.evict(MAX_TABLE_SIZE - size - EVICTION_STEP, now);
        }
        let reservation = (self.table.size + size).saturating_sub(MIN_TABLE_SIZE);
        if self.memory.try_resize(reservation).is_err() || self.table.insert(part.data).is_err() {
            return false;
        }
        let (header_len, trailer_len) = (part.payload.start, part.data.len() - part.payload.end);
        let mut metadata =
            EntryMetadata { digest, inserted: now, header_len, trailer_len, recipients: Vec::new() };
        metadata.add_recipient(key);
        self.numbers_by_digest.insert(digest, self.table.first_number + self.metadata.len() as u64);
        self.metadata.push_back(metadata);
        true
    }

    /// Frees the expired entries. Returns the size of those that the peer has yet to be told of.
    pub(super) fn remove_expired(&mut self, now: Instant) -> usize {
        self.evict(MAX_TABLE_SIZE, now);
        self.metadata.shrink_to(4 * self.metadata.len());
        self.numbers_by_digest.shrink_to(4 * self.metadata.len());
        let _ = self.memory.try_resize(self.table.size.saturating_sub(MIN_TABLE_SIZE));
        self.unannounced_size
    }

    /// The count for a FORGET frame, if any entries have been evicted since the last.
    pub(super) fn take_forget_count(&mut self) -> Option<usize> {
        self.unannounced_size = 0;
        Some(std::mem::take(&mut self.unannounced_count)).filter(|count| *count > 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.metadata.is_empty()
    }

    fn find_index(&self, digest: u64, now: Instant) -> Option<usize> {
        let index = (self.numbers_by_digest.get(&digest)? - self.table.first_number) as usize;
        (now - self.metadata[index].inserted <= ENTRY_LIFETIME).then_some(index)
    }

    /// Removes the oldest entries while they have expired or the table exceeds `max_size`.
    fn evict(&mut self, max_size: usize, now: Instant) {
        let (mut count, mut size) = (0, self.table.size);
        while let Some(oldest) =
            self.metadata.pop_front_if(|oldest| size > max_size || now - oldest.inserted > ENTRY_LIFETIME)
        {
            if self.numbers_by_digest.get(&oldest.digest) == Some(&(self.table.first_number + count as u64)) {
                self.numbers_by_digest.remove(&oldest.digest);
            }
            size -= self.table.entries[count].len() + ENTRY_OVERHEAD;
            count += 1;
        }
        self.unannounced_count += count;
        self.unannounced_size += self.table.size - size;
        // `count` is at most the table's length.
        let _ = self.table.remove_oldest(count);
    }
}

impl EntryMetadata {
    /// Returns false if the stream is a recipient already.
    fn add_recipient(&mut self, key: StreamKey) -> bool {
        let (word_index, bit) = (key / 64, 1 << (key % 64));
        let index =
            self.recipients.binary_search_by_key(&word_index, |(index, _)| *index).unwrap_or_else(|index| {
                self.recipients.insert(index, (word_index, 0));
                index
            });
        let is_new = self.recipients[index].1 & bit == 0;
        self.recipients[index].1 |= bit;
        is_new
    }
}
