//! Flow control for one stream's inbound data. It counts plain bytes, so that the decoder, which all
//! streams share, never waits for one of them.

use std::time::{Duration, Instant};

use crate::tunnel::proto::error::StreamError;
use crate::tunnel::proto::memory::MemoryReservation;

pub(super) const INITIAL_WINDOW: usize = 128 << 10;
const MAX_WINDOW: usize = 64 << 20;

/// Each CREDIT costs a packet, so up to this size a window grows until half of it lasts [`GROW_TIME`].
const MAX_LOW_RATE_WINDOW: usize = 4 << 20;
const GROW_TIME: Duration = Duration::from_secs(1);
const SHRINK_TIME: Duration = Duration::from_secs(10);

/// Compressed, the initial window is only a few packets, which a burst uses before doubling can begin.
/// So one read of this length grows it by [`BURST_GROWTH`], unless the tunnel's windows are large already.
const BURST_LEN: usize = INITIAL_WINDOW / 4;
const BURST_GROWTH: usize = 3 * INITIAL_WINDOW;
const MAX_TOTAL_BURST_GROWTH: usize = 4 << 20;

pub(super) struct ReceiveWindow {
    size: usize,
    /// Bytes that the peer may still send.
    peer_credit: usize,
    /// Credit in bytes that has not yet been sent to the peer.
    pending_credit: usize,
    /// When the reader started on the current half window, and the bytes that it has read since.
    epoch: Option<(Instant, usize)>,
}

impl ReceiveWindow {
    pub(super) fn new() -> Self {
        Self { size: INITIAL_WINDOW, peer_credit: INITIAL_WINDOW, pending_credit: 0, epoch: None }
    }

    pub(super) fn consume_credit(&mut self, len: usize) -> Result<(), StreamError> {
        let credit = self.peer_credit;
        self.peer_credit = credit.checked_sub(len).ok_or(StreamError::CreditExceeded { len, credit })?;
        Ok(())
    }

    /// The window grows while the reader keeps up and the window may be the limit.
    pub(super) fn handle_read(
        &mut self,
        len: usize,
        rtt: Duration,
        memory: &mut MemoryReservation,
        now: Instant,
    ) {
        self.pending_credit += len;
        let is_burst = self.size == INITIAL_WINDOW && len >= BURST_LEN;
        if is_burst && memory.get_size() < MAX_TOTAL_BURST_GROWTH && self.try_grow(BURST_GROWTH, memory) {
            self.epoch = None;
        }
        let (start, read_len) = self.epoch.get_or_insert((now, 0));
        *read_len += len;
        if *read_len < self.size / 2 {
            return;
        }
        let (elapsed, unread_len) = (now - *start, self.size - self.peer_credit - self.pending_credit);
        self.epoch = Some((now, 0));
        let is_fast = elapsed <= 2 * rtt || elapsed <= GROW_TIME && self.size < MAX_LOW_RATE_WINDOW;
        if is_fast && unread_len <= self.size / 2 && self.size <= MAX_WINDOW / 2 {
            self.try_grow(self.size, memory);
        } else if elapsed >= SHRINK_TIME.max(8 * rtt) {
            let reduction = self.pending_credit.min(self.size / 2).min(self.get_growth());
            (self.pending_credit, self.size) = (self.pending_credit - reduction, self.size - reduction);
            memory.shrink(reduction);
        }
    }

    /// The bytes that it has reserved.
    pub(super) fn get_growth(&self) -> usize {
        self.size - INITIAL_WINDOW
    }

    /// Whether a CREDIT is worth adding to a record that is being sent anyway.
    pub(super) fn has_pending_credit(&self) -> bool {
        self.pending_credit >= self.size / 4
    }

    /// Whether the peer will soon block without one.
    pub(super) fn is_credit_urgent(&self) -> bool {
        self.peer_credit <= self.size / 2
    }

    pub(super) fn take_pending_credit(&mut self) -> usize {
        self.peer_credit += self.pending_credit;
        std::mem::take(&mut self.pending_credit)
    }

    fn try_grow(&mut self, len: usize, memory: &mut MemoryReservation) -> bool {
        let is_granted = memory.try_grow(len).is_ok();
        if is_granted {
            (self.pending_credit, self.size) = (self.pending_credit + len, self.size + len);
        }
        is_granted
    }
}
