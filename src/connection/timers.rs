//! Every way in which a connection's time can run out.

use std::time::{Duration, Instant};

use super::{ConnectionState, Flow, Memory, Report};
use crate::config::Timeouts;
use crate::protocol::Side;

/// From the end of `drain` to the end of the last connection.
pub const SHUTDOWN: Duration = Duration::from_secs(5);

/// How long a peer may take nothing, once there is a reason not to wait for ever. It is as long
/// as TCP retransmits.
const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// The same, for a peer that goes on sending what we must discard, and so needs to be told.
const WRITE_STALL_TIMEOUT_WHILE_SENDING: Duration = Duration::from_secs(10);

/// How long a sender may stop in the middle of a message whose memory others are waiting for.
const STALLED_SENDER: Duration = Duration::from_secs(20);

/// How far a shutdown has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// The client's direction ends at its next pause. Replies still pass.
    Closing,
    /// Both do.
    Overdue,
    /// One that never pauses is cut after a whole message, in time for that to be delivered.
    Cutting,
    Over,
}

const PHASES: [(Phase, Duration); 4] = [
    (Phase::Closing, Duration::ZERO),
    (Phase::Overdue, Duration::from_secs(1)),
    (Phase::Cutting, Duration::from_secs(3)),
    (Phase::Over, SHUTDOWN),
];

#[derive(Clone, Copy)]
pub enum TimerKind {
    FirstMessage,
    Idle,
    /// This side closed, and the other has been silent since.
    HalfClose(Side),
    Dead(Side),
    WriteStalled(Side),
    Stalled {
        source: Side,
        blame: Side,
    },
}

pub struct Timers {
    timeouts: Timeouts,
    first_message_due: Option<Instant>,
    /// By source: when its direction last made progress, or was not free to.
    moved: [Instant; 2],
    /// By source: when we first discarded what it sent.
    discarded: [Option<Instant>; 2],
    broken_since: Option<Instant>,
    shutdown: Option<Instant>,
    reports: [Report; 2],
    reported: Instant,
    /// When the latest event was told.
    changed: Instant,
}

impl Timers {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            first_message_due: timeouts.first_message.map(|limit| now + limit),
            moved: [now; 2],
            discarded: [None; 2],
            broken_since: None,
            shutdown: None,
            reports: Default::default(),
            reported: now,
            changed: now,
        }
    }

    pub fn moved(&mut self, source: Side, now: Instant) {
        self.moved[source as usize] = now;
    }

    pub fn first_message_arrived(&mut self) {
        self.first_message_due = None;
    }

    pub fn discarded(&mut self, source: Side, now: Instant) {
        self.discarded[source as usize].get_or_insert(now);
    }

    pub fn shut_down(&mut self, now: Instant) {
        self.shutdown.get_or_insert(now);
    }

    pub fn told(&mut self, now: Instant) {
        self.changed = now;
    }

    pub fn broken(&mut self, now: Instant) {
        self.broken_since.get_or_insert(now);
    }

    pub fn observe(&mut self, now: Instant, reports: [Report; 2]) {
        // A direction that waits for memory can be what holds up the other.
        let is_waiting =
            [self.reports, reports].as_flattened().iter().any(|leg| leg.memory == Memory::Waiting);
        for sink in Side::BOTH {
            if is_waiting || reports[sink as usize].queued != self.report(sink).queued {
                self.moved(sink.other(), now);
            }
        }
        (self.reports, self.reported) = (reports, now);
    }

    pub fn report(&self, side: Side) -> Report {
        self.reports[side as usize]
    }

    /// As of the latest review.
    pub fn phase(&self) -> Phase {
        let Some(start) = self.shutdown else { return Phase::Serving };
        let elapsed = self.reported.saturating_duration_since(start);
        PHASES.iter().rfind(|(_, after)| elapsed >= *after).map_or(Phase::Closing, |(phase, _)| *phase)
    }

    pub fn get_next_timer(&self, state: &ConnectionState) -> Option<(Instant, TimerKind)> {
        let of_legs = Side::BOTH.map(|side| {
            [self.dead(side, state), self.get_write_stall_timer(side, state), self.stalled(side, state)]
        });
        let first_message =
            self.first_message_due.filter(|_| !state.is_broken()).map(|due| (due, TimerKind::FirstMessage));
        of_legs
            .into_iter()
            .flatten()
            .chain([first_message, self.silence(state)])
            .flatten()
            .min_by_key(|(due, _)| *due)
    }

    /// A leg gives no event when its peer takes data or stops answering, so some states are polled.
    pub fn next_look(&self, now: Instant, state: &ConnectionState) -> Option<Instant> {
        let is_settling = state.is_broken() || Side::BOTH.iter().all(|&side| !state.is_running(side));
        let holds_memory = self.reports.iter().any(|leg| leg.memory != Memory::Ample);
        let keepalive = |side| {
            let limit = self.keepalive().filter(|_| state.is_alive(side))?;
            Some(limit.saturating_sub(self.report(side).silent_for).max(limit / 50))
        };
        let pauses = [
            // Most connections settle within a round trip.
            is_settling
                .then(|| ((now - self.changed) / 2).clamp(Duration::from_millis(1), Duration::from_secs(1))),
            self.shutdown.map(|_| Duration::from_millis(20)),
            holds_memory.then_some(Duration::from_secs(1)),
            self.silence_limit(state).map(|(limit, _)| limit / 16),
            keepalive(Side::Client),
            keepalive(Side::Broker),
        ];
        Some(now + pauses.into_iter().flatten().min()?)
    }

    fn silence_limit(&self, state: &ConnectionState) -> Option<(Duration, TimerKind)> {
        let closed = Side::BOTH.into_iter().find(|&side| matches!(state.flow(side), Flow::Ended(_)));
        let half_close = closed.and_then(|side| {
            Some((self.timeouts.half_close[side.other() as usize]?, TimerKind::HalfClose(side)))
        });
        let idle = self.timeouts.idle.map(|limit| (limit, TimerKind::Idle));
        half_close.into_iter().chain(idle).min_by_key(|(limit, _)| *limit)
    }

    /// A peer that has data coming is slow, not silent.
    fn silence(&self, state: &ConnectionState) -> Option<(Instant, TimerKind)> {
        let is_silent = !state.is_broken()
            && state.flows.contains(&Flow::Open)
            && self.reports.iter().all(|leg| leg.queued == 0);
        let (limit, kind) = self.silence_limit(state).filter(|_| is_silent)?;
        Some((self.moved[0].max(self.moved[1]) + limit, kind))
    }

    /// A peer with a full window is asked eight times in this period, and dies between two of them.
    /// A little grace centres the error.
    fn keepalive(&self) -> Option<Duration> {
        self.timeouts
            .keepalive
            .filter(|_| !self.timeouts.keepalive_is_default)
            .map(|limit| limit + limit / 25)
    }

    fn dead(&self, side: Side, state: &ConnectionState) -> Option<(Instant, TimerKind)> {
        let report = self.report(side);
        let limit = self.keepalive().filter(|_| state.is_alive(side) && report.is_unresponsive)?;
        Some((self.reported + limit.saturating_sub(report.silent_for), TimerKind::Dead(side)))
    }

    fn get_write_stall_timer(&self, sink: Side, state: &ConnectionState) -> Option<(Instant, TimerKind)> {
        let broken = self.broken_since.filter(|_| state.is_owed(sink))?;
        let (since, limit) = self.discarded[sink as usize]
            .map_or((broken, WRITE_STALL_TIMEOUT), |first| (first, WRITE_STALL_TIMEOUT_WHILE_SENDING));
        Some((since.max(self.moved[sink.other() as usize]) + limit, TimerKind::WriteStalled(sink)))
    }

    fn stalled(&self, source: Side, state: &ConnectionState) -> Option<(Instant, TimerKind)> {
        let (blame, limit) = match self.report(source.other()).queued {
            0 => (source, STALLED_SENDER),
            _ => (source.other(), WRITE_STALL_TIMEOUT),
        };
        (self.report(source).memory == Memory::InTheWay && state.is_running(source))
            .then(|| (self.moved[source as usize] + limit, TimerKind::Stalled { source, blame }))
    }
}
