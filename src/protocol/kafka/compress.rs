//! Compressing the batches of one Produce request, a step at a time so that no connection waits.
//!
//! Records are opaque bytes here, so nothing in them can change.

use std::collections::VecDeque;
use std::ops::Range;

use super::batch::{self, Batch};
use super::produce::{self, Records};
use super::writer;
use crate::buffer::{Buffer, CHUNK};
use crate::codec::{Codec, Encoder, End, Medium, Settings};
use crate::protocol::Error;

/// Starting on a batch costs about as much as compressing this many bytes.
const WORK_PER_BATCH: usize = 1024;
const FIRST_WITH_ZSTD: i16 = 7;

pub fn can_carry(version: i16, codec: Codec) -> bool {
    produce::VERSIONS.contains(&version) && (codec != Codec::Zstd || version >= FIRST_WITH_ZSTD)
}

pub struct Job {
    codec: Codec,
    flexible: bool,
    /// Without its size.
    request: Vec<u8>,
    /// How much of the request is accounted for in `out`.
    read: usize,
    out: Vec<u8>,
    partitions: VecDeque<Records>,
    /// Where the first of those partitions' batches start in `out`, once they have been begun.
    partition_at: Option<usize>,
    batch: Option<InProgress>,
}

struct InProgress {
    source: Range<usize>,
    out_at: usize,
    encoder: Box<dyn Encoder>,
    checksum: u32,
}

impl Job {
    pub fn new(request: Vec<u8>, version: i16, codec: Codec) -> Result<Self, Error> {
        let partitions = produce::records(&request)
            .ok_or(Error::Malformed("a Kafka Produce request is malformed"))?
            .into();
        let flexible = version >= produce::FIRST_FLEXIBLE;
        Ok(Self {
            codec,
            flexible,
            request,
            read: 0,
            out: vec![0; 4],
            partitions,
            partition_at: None,
            batch: None,
        })
    }

    /// Does about a chunk of work, and gives the new frame once it is complete.
    pub fn step(&mut self) -> Option<Vec<u8>> {
        let mut work = 0;
        while work < CHUNK {
            let before = self.read;
            match (self.batch.take(), self.partitions.front(), self.partition_at) {
                (Some(batch), ..) => self.continue_batch(batch),
                (None, Some(&Records { length_at, ref batches }), None) => {
                    let start = batches.start;
                    self.copy_to(length_at);
                    (self.read, self.partition_at) = (start, Some(self.out.len()));
                }
                (None, Some(partition), Some(at)) => {
                    self.begin_batch_or_end_partition(partition.batches.end, at)
                }
                (None, None, _) => {
                    self.copy_to(self.request.len());
                    let size = (self.out.len() - 4) as u32;
                    self.out[..4].copy_from_slice(&size.to_be_bytes());
                    return Some(std::mem::take(&mut self.out));
                }
            }
            work += self.read - before + WORK_PER_BATCH;
        }
        None
    }

    fn begin_batch_or_end_partition(&mut self, end: usize, partition_at: usize) {
        let Some(batch) = Batch::first(&self.request[self.read..end]) else {
            self.copy_to(end);
            let length = writer::length(self.out.len() - partition_at, self.flexible);
            self.out.splice(partition_at..partition_at, length);
            self.partitions.pop_front();
            self.partition_at = None;
            return;
        };
        let source = self.read..self.read + batch.0.len();
        if batch.is_compressed() || batch.is_control() {
            return self.copy_to(source.end);
        }
        self.batch = Some(InProgress {
            checksum: crc32c::crc32c(&batch.0[batch::CHECKSUMMED..batch::HEADER]),
            encoder: Settings::new(self.codec, Medium::Batch { len: source.len() - batch::HEADER }).encoder(),
            out_at: self.out.len(),
            source,
        });
        self.copy_to(self.read + batch::HEADER);
    }

    fn continue_batch(&mut self, mut batch: InProgress) {
        let records = &self.request[self.read..batch.source.end.min(self.read + CHUNK)];
        self.read += records.len();
        batch.checksum = crc32c::crc32c_append(batch.checksum, records);
        let (is_last, mut compressed) = (self.read == batch.source.end, Buffer::default());
        let encoded =
            batch.encoder.encode(records, if is_last { End::Stream } else { End::More }, &mut compressed);
        self.out.extend_from_slice(&compressed);
        compressed.clear();
        let shrinks = encoded.is_ok() && self.out.len() - batch.out_at < batch.source.len();
        if shrinks && !is_last {
            self.batch = Some(batch);
        } else if shrinks && Batch(&self.request[batch.source.clone()]).has_checksum(batch.checksum) {
            batch::mark_compressed(&mut self.out[batch.out_at..], self.codec);
        } else {
            // A new checksum would hide the damage from the broker.
            self.out.truncate(batch.out_at);
            self.read = batch.source.start;
            self.copy_to(batch.source.end);
        }
    }

    fn copy_to(&mut self, end: usize) {
        self.out.extend_from_slice(&self.request[self.read..end]);
        self.read = end;
    }
}
