//! One stream's messages that are not yet in a record.

use std::collections::VecDeque;

use crate::message::{MAX_SLICE_LEN, MessageBatch, MessagePart};

/// A stream accepts another batch while less than this is queued, which keeps it in the scheduler.
pub(super) const SEND_QUEUE_LIMIT: usize = 32 << 10;

#[derive(Default)]
pub(super) struct SendQueue {
    batches: VecDeque<MessageBatch>,
    /// The index of the next part in the first batch.
    part_index: usize,
    len: usize,
    discarded_len: usize,
}

impl SendQueue {
    /// In bytes.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.len >= SEND_QUEUE_LIMIT
    }

    /// The bytes that are queued, or that a reset discarded.
    pub(super) fn get_unsent_len(&self) -> usize {
        self.len + self.discarded_len
    }

    pub(super) fn push(&mut self, batch: MessageBatch) {
        self.len += batch.len();
        match self.batches.back_mut() {
            // Many tiny batches would cost far more than their bytes.
            Some(last) if last.len() + batch.len() <= MAX_SLICE_LEN => last.append(&batch),
            _ => self.batches.push_back(batch),
        }
    }

    pub(super) fn get_front(&self) -> Option<MessagePart<'_>> {
        Some(self.batches.front()?.get_part(self.part_index))
    }

    /// Divides the front part at `offset`.
    pub(super) fn split_front(&mut self, offset: usize) {
        if let Some(batch) = self.batches.front_mut() {
            batch.split_part(self.part_index, offset);
        }
    }

    pub(super) fn pop_front(&mut self) {
        let Some(batch) = self.batches.front() else { return };
        self.len -= batch.get_part(self.part_index).data.len();
        self.part_index += 1;
        if self.part_index == batch.count_parts() {
            self.batches.pop_front();
            self.part_index = 0;
        }
    }

    pub(super) fn discard_all(&mut self) {
        *self = Self { discarded_len: self.get_unsent_len(), ..Self::default() };
    }
}
