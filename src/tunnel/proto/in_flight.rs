//! Limiting a backlog's bytes in flight on a slow link.
//!
//! TCP fills the bottleneck's queue, and overflows a short one. All streams would wait behind that queue
//! and behind each retransmission. So a backlog keeps only about what the path holds, measured by ACKs
//! from end to end, which also covers the buffers of any proxy on the way.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// In bytes a second. It gives a short path one or two packets, and a satellite link TCP's initial window.
const INITIAL_RATE: f32 = 16_000.0;

/// The estimate follows a higher sample at once, and halves in this time under lower ones.
const RATE_HALF_LIFE: Duration = Duration::from_secs(2);

/// The queue that a backlog may build, beyond one minimum round trip. It lets the rate grow.
const QUEUE_ALLOWANCE: Duration = Duration::from_millis(40);

/// The excess of a probe over the minimum round trip is one sample of the jitter, and the limit must cover most.
const JITTER_FACTOR: f32 = 3.0;

/// With a backlog at both ends, each probe measures the other's queue.
/// A factor of 2 or more would make both queues grow without end.
const TWO_WAY_JITTER_FACTOR: f32 = 1.75;

/// Other traffic can lengthen the round trip, and the limit must then grow or the backlog would starve.
/// So after a backlog has lasted this long, or this many round trips if that is longer, the path is drained for one PING.
const PROBE_INTERVAL: Duration = Duration::from_secs(4);
const PROBE_INTERVAL_ROUND_TRIPS: u32 = 30;

/// The interval while round trips are longer than expected, in target round trips.
const EARLY_PROBE_ROUND_TRIPS: u32 = 6;

/// Enough that the limit never empties the path.
const ACKS_PER_LIMIT: u64 = 3;

pub(super) struct InFlightLimit {
    records: VecDeque<SentRecord>,
    /// Bytes of rate-limited records since the link began.
    sent_len: u64,
    /// `sent_len` at the latest ACK_REQUEST.
    requested_len: u64,
    progress: Progress,
    /// In bytes a second.
    rate: f32,
    min_rtt: Duration,
    /// The round trip with none of our backlog in it.
    probed_rtt: Duration,
    last_probe_sample: Duration,
    time_since_probe: Duration,
    /// The latest record took longer than the limit and its own length account for.
    is_rtt_unexplained: bool,
    /// Recent while the peer has a backlog too.
    last_ack_request: Option<Instant>,
    probe: ProbeState,
}

/// A record of a backlog that has not been acknowledged.
struct SentRecord {
    end_offset: u64,
    len: u64,
    time: Instant,
    /// As it was when this record was sent.
    progress: Progress,
}

/// The latest acknowledged record.
#[derive(Clone, Copy)]
struct Progress {
    /// Bytes of a backlog's records up to it, since the link began.
    delivered_len: u64,
    send_time: Instant,
    ack_time: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProbeState {
    Idle,
    Draining,
    AwaitingPong,
}

impl InFlightLimit {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            records: VecDeque::new(),
            sent_len: 0,
            requested_len: 0,
            progress: Progress { delivered_len: 0, send_time: now, ack_time: now },
            rate: INITIAL_RATE,
            min_rtt: Duration::ZERO,
            probed_rtt: Duration::ZERO,
            last_probe_sample: Duration::ZERO,
            time_since_probe: Duration::ZERO,
            is_rtt_unexplained: false,
            last_ack_request: None,
            probe: ProbeState::Idle,
        }
    }

    /// Whether another record of the backlog may be sent.
    pub(super) fn is_open(&self) -> bool {
        self.probe != ProbeState::Draining && self.sent_len - self.progress.delivered_len <= self.get_limit()
    }

    /// Returns true if a write must end with ACK_REQUEST. Each ACK costs a packet, so while `is_backlog_continuing`
    /// one covers several records.
    pub(super) fn poll_ack_request(&mut self, is_backlog_continuing: bool) -> bool {
        let unrequested_len = self.sent_len - self.requested_len;
        let can_wait =
            is_backlog_continuing && self.is_open() && unrequested_len < self.get_limit() / ACKS_PER_LIMIT;
        let is_due = unrequested_len > 0 && !can_wait;
        if is_due {
            self.requested_len = self.sent_len;
        }
        is_due
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn handle_record_sent(&mut self, end_offset: u64, len: u64, now: Instant) {
        if self.records.is_empty() {
            (self.progress.send_time, self.progress.ack_time) = (now, now);
        }
        self.records.push_back(SentRecord { end_offset, len, time: now, progress: self.progress });
        self.sent_len += len;
        let interval = match self.is_rtt_unexplained {
            true => EARLY_PROBE_ROUND_TRIPS * self.get_target_rtt(),
            false => PROBE_INTERVAL.max(PROBE_INTERVAL_ROUND_TRIPS * self.get_base_rtt()),
        };
        if self.probe == ProbeState::Idle && self.time_since_probe >= interval {
            self.probe = ProbeState::Draining;
        }
    }

    pub(super) fn handle_ack(&mut self, offset: u64, now: Instant) {
        let mut newest = None;
        while let Some(record) = self.records.pop_front_if(|record| record.end_offset <= offset) {
            self.progress.delivered_len += record.len;
            newest = Some(record);
        }
        let Some(record) = newest else { return };
        let (elapsed, busy_time) = (now - record.time, now - self.progress.ack_time);
        (self.progress.send_time, self.progress.ack_time) = (record.time, now);
        // As in BBR, the longer of the two intervals: ACKs arrive in a burst after a retransmission.
        let interval = (now - record.progress.ack_time).max(record.time - record.progress.send_time);
        let delivered_len = self.progress.delivered_len - record.progress.delivered_len;
        let sample = delivered_len as f32 / interval.max(Duration::from_micros(1)).as_secs_f32();
        self.rate = sample.max(self.rate * (-busy_time.div_duration_f32(RATE_HALF_LIFE)).exp2());
        self.time_since_probe += busy_time;
        self.is_rtt_unexplained = elapsed.as_secs_f32()
            > 1.25 * self.get_target_rtt().as_secs_f32() + record.len as f32 / self.rate;
    }

    pub(super) fn handle_ack_request(&mut self, now: Instant) {
        self.last_ack_request = Some(now);
    }

    /// Returns true once the path has drained, and a PING must be sent ahead of the next record.
    pub(super) fn poll_probe(&mut self) -> bool {
        let is_drained = self.probe == ProbeState::Draining && self.records.is_empty();
        if is_drained {
            (self.probe, self.time_since_probe) = (ProbeState::AwaitingPong, Duration::ZERO);
        }
        is_drained
    }

    pub(super) fn handle_rtt_sample(&mut self, rtt: Duration, min_rtt: Duration) {
        self.min_rtt = min_rtt;
        if self.probe == ProbeState::AwaitingPong {
            // It rises only if two samples agree, since a retransmission can inflate one. It falls slowly,
            // since one short sample on a path with jitter would leave the link idle.
            let confirmed_rtt = rtt.min(std::mem::replace(&mut self.last_probe_sample, rtt));
            self.probed_rtt = confirmed_rtt.max((3 * self.probed_rtt + rtt.min(self.probed_rtt)) / 4);
            self.probe = ProbeState::Idle;
        }
    }

    fn get_limit(&self) -> u64 {
        (self.rate * self.get_target_rtt().as_secs_f32()) as u64
    }

    fn get_base_rtt(&self) -> Duration {
        self.probed_rtt.max(self.min_rtt)
    }

    /// The round trip with the queue that a backlog may build.
    fn get_target_rtt(&self) -> Duration {
        let (allowance, excess) = (self.min_rtt + QUEUE_ALLOWANCE, self.get_base_rtt() - self.min_rtt);
        let has_peer_backlog =
            self.last_ack_request.is_some_and(|time| self.progress.ack_time - time < RATE_HALF_LIFE);
        let factor = if has_peer_backlog { TWO_WAY_JITTER_FACTOR } else { JITTER_FACTOR };
        self.min_rtt + allowance.max(excess.mul_f32(factor))
    }
}
