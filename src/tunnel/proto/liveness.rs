//! Detecting a dead link, and measuring the round trip of a live one.

use std::time::{Duration, Instant};

use super::error::ProtocolError;
use super::timer::{Timer, TimerTable};

/// How long streams wait for a link that is silent: about as long as TCP retransmits.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_mins(15);

/// A link is suspect once a PING has been unanswered, and nothing else has arrived, for this long.
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// A PING follows when a steady flow stops, a write blocks or a requested ACK is missing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(12);

/// How often the transport is asked about unacknowledged writes.
const DELIVERY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// PINGs at the start of each link. A busy machine can spoil a single sample.
const RTT_SAMPLE_COUNT: u8 = 3;

/// Inbound traffic is a steady flow at this score, or at this many bytes. One PING then adds
/// little to its cost. A sensor's report, with its login and close, stays below both.
const STEADY_SCORE: u32 = 12;
const STEADY_LEN: usize = 32 << 10;
const REPLY_SCORE: u32 = 1;
const UNSOLICITED_SCORE: u32 = 3;

/// Arrivals that are closer than this score once.
const SCORE_INTERVAL: Duration = Duration::from_millis(100);

/// What the transport knows about the bytes that were written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryStatus {
    /// The next hop has acknowledged all of them.
    Acknowledged,
    /// Some are unsent or unacknowledged.
    InFlight,
    /// Several retransmissions in a row are unanswered.
    Retransmitting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PingState {
    Idle,
    /// It waits for the transport to be writable. Its timeout is already running.
    Queued,
    Sent(Instant),
}

/// The state of one link.
pub(super) struct Liveness {
    heartbeat: Option<Duration>,
    /// Only the dialler can replace a link, so only it pays to notice a stalled flow.
    flow: Option<InboundFlow>,
    ping: PingState,
    rtt_samples_left: u8,
    min_rtt: Option<Duration>,
    last_activity: Instant,
    last_writable: Instant,
    is_ack_pending: bool,
    is_ping_overdue: bool,
    is_retransmitting: bool,
}

/// Inbound traffic since the last silence of [`STALL_TIMEOUT`].
struct InboundFlow {
    score: u32,
    len: usize,
    last_scored: Instant,
    has_sent_since: bool,
}

impl Liveness {
    pub(super) fn new(
        heartbeat: Option<Duration>,
        is_dialler: bool,
        timers: &mut TimerTable,
        now: Instant,
    ) -> Self {
        let mut liveness = Self {
            heartbeat,
            flow: is_dialler.then_some(InboundFlow {
                score: 0,
                len: 0,
                last_scored: now,
                has_sent_since: false,
            }),
            ping: PingState::Idle,
            rtt_samples_left: RTT_SAMPLE_COUNT,
            min_rtt: None,
            last_activity: now,
            last_writable: now,
            is_ack_pending: false,
            is_ping_overdue: false,
            is_retransmitting: false,
        };
        liveness.queue_ping(timers, now);
        liveness
    }

    pub(super) fn set_heartbeat(
        &mut self,
        heartbeat: Option<Duration>,
        timers: &mut TimerTable,
        now: Instant,
    ) {
        if std::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat && self.ping == PingState::Idle {
            self.restart_timers(timers, now);
        }
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.is_ping_overdue || self.is_retransmitting
    }

    pub(super) fn get_min_rtt(&self) -> Option<Duration> {
        self.min_rtt
    }

    /// When bytes last arrived, or a record was last sent.
    pub(super) fn get_last_activity(&self) -> Instant {
        self.last_activity
    }

    /// `len` bytes have arrived, which may be only part of a message.
    pub(super) fn handle_input(&mut self, len: usize, timers: &mut TimerTable, now: Instant) {
        (self.last_activity, self.is_ping_overdue) = (now, false);
        if let Some(flow) = &mut self.flow {
            flow.add(len, now);
        }
        self.restart_timers(timers, now);
    }

    /// Returns this round trip, and the link's minimum.
    pub(super) fn handle_pong(
        &mut self,
        timers: &mut TimerTable,
        now: Instant,
    ) -> Result<[Duration; 2], ProtocolError> {
        let PingState::Sent(sent) = self.ping else { return Err(ProtocolError::UnexpectedPong) };
        self.rtt_samples_left = self.rtt_samples_left.saturating_sub(1);
        self.ping = if self.rtt_samples_left > 0 { PingState::Queued } else { PingState::Idle };
        self.restart_timers(timers, now);
        let rtt = now - sent;
        Ok([rtt, *self.min_rtt.insert(self.min_rtt.unwrap_or(rtt).min(rtt))])
    }

    pub(super) fn handle_delivery_status(
        &mut self,
        status: DeliveryStatus,
        timers: &mut TimerTable,
        now: Instant,
    ) {
        self.is_retransmitting = status == DeliveryStatus::Retransmitting;
        if status != DeliveryStatus::Acknowledged {
            timers.start(Timer::DeliveryCheck, now + DELIVERY_CHECK_INTERVAL);
            // The kernel of a stopped peer still acknowledges probes of its full window.
            if now >= self.last_writable + STALL_TIMEOUT {
                self.queue_ping(timers, now);
            }
        }
    }

    /// Whether an ACK_REQUEST is unanswered.
    pub(super) fn set_ack_pending(&mut self, is_pending: bool, timers: &mut TimerTable, now: Instant) {
        if std::mem::replace(&mut self.is_ack_pending, is_pending) != is_pending
            && self.ping == PingState::Idle
        {
            self.restart_timers(timers, now);
        }
    }

    pub(super) fn handle_ping_timeout(&mut self) {
        self.is_ping_overdue = true;
    }

    pub(super) fn queue_ping(&mut self, timers: &mut TimerTable, now: Instant) {
        if self.ping == PingState::Idle {
            self.ping = PingState::Queued;
            self.restart_timers(timers, now);
        }
    }

    /// The transport is writable. Returns true if a PING must be written.
    pub(super) fn poll_ping(&mut self, now: Instant) -> bool {
        self.last_writable = now;
        let is_queued = self.ping == PingState::Queued;
        if is_queued {
            self.ping = PingState::Sent(now);
        }
        is_queued
    }

    pub(super) fn handle_transmit(&mut self, has_record: bool, timers: &mut TimerTable, now: Instant) {
        timers.start(Timer::DeliveryCheck, now + DELIVERY_CHECK_INTERVAL);
        if let Some(flow) = &mut self.flow {
            flow.has_sent_since = true;
        }
        if has_record {
            self.last_activity = now;
        }
    }

    /// Sending doesn't postpone a PING, since a proxy on the path can accept bytes that go no further.
    fn restart_timers(&self, timers: &mut TimerTable, now: Instant) {
        let is_waiting = self.ping != PingState::Idle;
        let expects_input = self.is_ack_pending || self.flow.as_ref().is_some_and(InboundFlow::is_steady);
        let stall_timeout = expects_input.then_some(STALL_TIMEOUT);
        let ping_delay = self.heartbeat.into_iter().chain(stall_timeout).min().filter(|_| !is_waiting);
        timers.set(Timer::Ping, ping_delay.map(|delay| now + delay));
        timers.set(Timer::PingTimeout, is_waiting.then(|| now + PING_TIMEOUT));
        timers.set(Timer::Idle, is_waiting.then(|| now + IDLE_TIMEOUT));
    }
}

impl InboundFlow {
    fn add(&mut self, len: usize, now: Instant) {
        let elapsed = now - self.last_scored;
        if elapsed >= STALL_TIMEOUT {
            (self.score, self.len) = (0, 0);
        }
        self.len = self.len.saturating_add(len);
        if elapsed >= SCORE_INTERVAL {
            let score =
                if std::mem::take(&mut self.has_sent_since) { REPLY_SCORE } else { UNSOLICITED_SCORE };
            (self.score, self.last_scored) = (self.score.saturating_add(score), now);
        }
    }

    fn is_steady(&self) -> bool {
        self.score >= STEADY_SCORE || self.len >= STEADY_LEN
    }
}
