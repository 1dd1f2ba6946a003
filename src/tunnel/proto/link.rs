//! The state of one link, which is discarded with it.

use std::time::Instant;

use super::in_flight::InFlightLimit;
use super::liveness::{Liveness, PING_TIMEOUT};
use super::timer::TimerTable;
use super::wire::Message;
use crate::buffer::Buffer;

/// Unacknowledged bytes at which an ACK accompanies a record, and at which it is sent alone.
const PIGGYBACK_ACK_THRESHOLD: u64 = 8 << 10;
const ACK_THRESHOLD: u64 = 256 << 10;

pub(super) struct LinkState {
    /// Received and not yet decoded.
    pub(super) input: Buffer,
    /// The offset of the next record to send. The peer's first ACK sets it.
    pub(super) send_offset: Option<u64>,
    /// The offset in our latest ACK.
    acknowledged_offset: Option<u64>,
    pub(super) is_ack_requested: bool,
    pub(super) is_pong_pending: bool,
    last_keepalive: Instant,
    pub(super) liveness: Liveness,
    pub(super) in_flight: InFlightLimit,
}

impl LinkState {
    pub(super) fn new(liveness: Liveness, now: Instant) -> Self {
        Self {
            input: Buffer::default(),
            send_offset: None,
            acknowledged_offset: None,
            is_ack_requested: false,
            is_pong_pending: false,
            last_keepalive: now,
            liveness,
            in_flight: InFlightLimit::new(now),
        }
    }

    pub(super) fn handle_input_paused(&mut self, timers: &mut TimerTable, now: Instant) {
        if now >= self.last_keepalive + PING_TIMEOUT / 3 {
            (self.last_keepalive, self.acknowledged_offset) = (now, None);
            self.liveness.handle_input(0, timers, now);
        }
    }

    /// Control messages come first, so that they don't wait for `records`.
    pub(super) fn write_messages(
        &mut self,
        records: Option<&[u8]>,
        received_offset: u64,
        output: &mut Buffer,
        now: Instant,
    ) {
        let threshold = match records {
            _ if std::mem::take(&mut self.is_ack_requested) => 1,
            Some(_) => PIGGYBACK_ACK_THRESHOLD,
            None => ACK_THRESHOLD,
        };
        if self.acknowledged_offset.is_none_or(|offset| received_offset - offset >= threshold) {
            self.acknowledged_offset = Some(received_offset);
            Message::Ack(received_offset).write(output);
        }
        if std::mem::take(&mut self.is_pong_pending) {
            Message::Pong.write(output);
        }
        if self.liveness.poll_ping(now) {
            Message::Ping.write(output);
        }
        if let (Some(records), Some(offset)) = (records, &mut self.send_offset) {
            output.extend(records);
            *offset += records.len() as u64;
        }
        self.input.shrink();
    }

    pub(super) fn write_ack_request(
        &mut self,
        is_backlog_continuing: bool,
        output: &mut Buffer,
        timers: &mut TimerTable,
        now: Instant,
    ) {
        if self.in_flight.poll_ack_request(is_backlog_continuing) {
            self.liveness.set_ack_pending(true, timers, now);
            self.liveness.handle_transmit(false, timers, now);
            Message::AckRequest.write(output);
        }
    }
}
