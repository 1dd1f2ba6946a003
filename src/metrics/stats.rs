//! Counters. Each is one relaxed atomic, so the relay takes no lock to keep them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::{Faults, Meter, TunnelStats, lock};
use crate::clock;
use crate::config::{Port, Tunnel};
use crate::connection::Reason;
use crate::protocol::Side;

/// The state of the whole process.
#[derive(Default)]
pub struct Status {
    pub since: Since,
    /// Both lists end with those that the config no longer has, while they are in use.
    pub ports: ArcSwap<Vec<Listed<Port, PortStats>>>,
    pub tunnels: ArcSwap<Vec<Listed<Tunnel, TunnelStats>>>,
    pub last_reload: Mutex<Option<Reload>>,
    pub reloads_ok: Counter,
    pub reloads_failed: Counter,
    pub draining: AtomicBool,
}

pub struct Listed<C, S> {
    pub config: Arc<C>,
    pub stats: Arc<S>,
    pub is_removed: bool,
}

#[derive(Clone)]
pub struct Reload {
    pub time: Instant,
    pub error: Option<String>,
}

impl Status {
    pub fn read_meters(&self) {
        for meter in self.ports.load().iter().flat_map(|port| &port.stats.wire) {
            meter.read();
        }
        self.read_tunnel_meters();
    }

    pub fn read_tunnel_meters(&self) {
        for tunnel in self.tunnels.load().iter() {
            tunnel.stats.wire.read();
        }
    }

    pub fn note_reload(&self, error: Option<String>) {
        if error.is_some() { &self.reloads_failed } else { &self.reloads_ok }.add(1);
        *lock(&self.last_reload) = Some(Reload { time: Instant::now(), error });
    }
}

/// When counting began.
pub struct Since {
    instant: Instant,
    unix_time: Option<Duration>,
}

impl Default for Since {
    fn default() -> Self {
        Self { instant: Instant::now(), unix_time: clock::get_unix_time().ok() }
    }
}

impl Since {
    /// If the system clock read a time before 1970 at the start, this is `None` until it is set.
    pub fn get_unix_time(&self) -> Option<Duration> {
        self.unix_time.or_else(|| clock::get_unix_time().ok()?.checked_sub(self.instant.elapsed()))
    }
}

/// IP bytes of the same traffic, in two places. They are as fresh as the last reading of its meters.
#[derive(Default)]
pub struct Saving {
    /// As the client or broker itself sends and receives it.
    pub baseline: Arc<Counter>,
    /// On the link.
    pub carried: Arc<Counter>,
}

/// A port's counters, which follow its name across reloads.
#[derive(Default)]
pub struct PortStats {
    pub since: Since,
    pub saving: Saving,
    pub faults: Faults,
    pub open: Counter,
    closed: [Counter; Reason::ALL.len()],
    directions: [Direction; 2],
    wire: [Arc<Meter>; 2],
}

#[derive(Default)]
pub struct Direction {
    /// On the source's leg, inside TLS.
    pub bytes_in: Counter,
    /// On the sink's leg, inside TLS.
    pub bytes_out: Counter,
    pub messages: Counter,
    /// Spent decoding, framing and encoding.
    pub codec_nanos: Counter,
}

impl Direction {
    pub fn codec_seconds(&self) -> f64 {
        self.codec_nanos.get() as f64 / 1e9
    }
}

impl PortStats {
    pub fn closed(&self, reason: Reason) -> &Counter {
        &self.closed[reason as usize]
    }

    pub fn wire(&self, leg: Side) -> &Arc<Meter> {
        &self.wire[leg as usize]
    }

    /// The direction that starts at `source`.
    pub fn from(&self, source: Side) -> &Direction {
        &self.directions[source as usize]
    }
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
