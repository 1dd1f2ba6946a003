//! Every deadline of a connection. They expire whether or not the transport is writable.

use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    /// Buffered input may hold another record.
    Decode,
    /// Queued frames must be sent.
    Flush,
    /// The peer has been silent for long enough to be sent a PING.
    Ping,
    /// A PING is unanswered, so the link is suspect.
    PingTimeout,
    /// A PING has been unanswered for so long that the streams are reset.
    Idle,
    /// The transport must be asked whether its writes are being acknowledged.
    DeliveryCheck,
    /// There has been no link for so long that the streams are reset.
    Resume,
    /// Expired dedup entries and spare buffers are freed.
    Trim,
    /// The process is stopping, and the peer has not sent DONE.
    Drain,
}

impl Timer {
    /// In the order of handling. Input comes first, since it can cancel the others.
    pub(super) const ALL: [Self; 9] = [
        Self::Decode,
        Self::Flush,
        Self::Ping,
        Self::PingTimeout,
        Self::Idle,
        Self::DeliveryCheck,
        Self::Resume,
        Self::Trim,
        Self::Drain,
    ];

    /// Those that belong to one link.
    pub(super) const OF_LINK: [Self; 5] =
        [Self::Decode, Self::Ping, Self::PingTimeout, Self::Idle, Self::DeliveryCheck];
}

#[derive(Default)]
pub(super) struct TimerTable([Option<Instant>; Timer::ALL.len()]);

impl TimerTable {
    /// `None` stops the timer.
    pub(super) fn set(&mut self, timer: Timer, deadline: impl Into<Option<Instant>>) {
        self.0[timer as usize] = deadline.into();
    }

    /// Leaves a running timer unchanged.
    pub(super) fn start(&mut self, timer: Timer, deadline: Instant) {
        self.0[timer as usize].get_or_insert(deadline);
    }

    pub(super) fn is_running(&self, timer: Timer) -> bool {
        self.0[timer as usize].is_some()
    }

    /// Stops the timer and returns true if its deadline has passed.
    pub(super) fn take_expired(&mut self, timer: Timer, now: Instant) -> bool {
        self.0[timer as usize].take_if(|deadline| *deadline <= now).is_some()
    }

    pub(super) fn get_next_deadline(&self) -> Option<Instant> {
        self.0.iter().flatten().min().copied()
    }
}
