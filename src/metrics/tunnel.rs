//! What is counted and known about one `[[tunnel]]`, across reloads.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::warn;

use super::{Counter, Fault, Faults, Meter, Repair, Saving, Since, Throttle, lock};

#[derive(Default)]
pub struct TunnelStats {
    pub since: Since,
    /// Only links that got as far as carrying a tunnel are in it.
    pub saving: Saving,
    pub faults: Faults,
    /// All its links, with those that failed or were refused.
    pub wire: Arc<Meter>,
    pub sent: Traffic,
    pub received: Traffic,
    pub resumed: Counter,
    pub failed: Counter,
    /// Links and streams.
    pub refused: Counter,
    sites: Mutex<Vec<Arc<Site>>>,
    /// Why it is down, until it is up again.
    trouble: Mutex<Option<String>>,
    refusals: Throttle,
}

#[derive(Default)]
pub struct Traffic {
    /// Of the streams.
    pub plain_bytes: Counter,
    /// Inside TLS.
    pub link_bytes: Counter,
}

/// One tunnel, to or from one peer.
pub struct Site {
    pub peer: String,
    pub terms: Mutex<String>,
    is_up: AtomicBool,
    round_trip_micros: AtomicU64,
    streams: AtomicUsize,
}

impl TunnelStats {
    pub fn new(wire: Meter) -> Self {
        Self { wire: wire.into(), ..Self::default() }
    }

    pub fn sites(&self) -> Vec<Arc<Site>> {
        lock(&self.sites).clone()
    }

    pub fn add_site(&self, peer: &str, terms: String) -> Arc<Site> {
        let (is_up, round_trip_micros, streams) = Default::default();
        let site =
            Arc::new(Site { peer: peer.into(), terms: terms.into(), is_up, round_trip_micros, streams });
        lock(&self.sites).push(site.clone());
        site
    }

    pub fn remove_site(&self, site: &Arc<Site>) {
        site.update(false, None, 0);
        lock(&self.sites).retain(|other| !Arc::ptr_eq(other, site));
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    /// Dialling has failed. The same cause is logged once.
    pub fn note_trouble(&self, tunnel: &str, cause: String) {
        self.faults.note(Fault::new("connect", &cause).until(Repair::LinkUp));
        if lock(&self.trouble).replace(cause.clone()).as_ref() != Some(&cause) {
            warn!(tunnel, cause, "cannot reach the tunnel's other end");
        }
    }

    pub fn clear_trouble(&self) {
        *lock(&self.trouble) = None;
        self.faults.repaired(Repair::LinkUp);
    }

    pub fn note_refusal(&self, tunnel: &str, client: SocketAddr, cause: &str) {
        self.faults.note(Fault::new("refused", format!("{client}: {cause}")));
        self.count_refusal(tunnel, client, cause);
    }

    /// For a refusal that the operator has asked for, which is no fault.
    pub fn count_refusal(&self, tunnel: &str, client: SocketAddr, cause: &str) {
        self.refused.add(1);
        if self.refusals.admits() {
            warn!(tunnel, %client, cause, "refused");
        }
    }

    /// As [`Throttle::take_suppressed`].
    pub fn report_suppressed(&self, tunnel: &str, is_last: bool) {
        if let Some(count) = self.refusals.take_suppressed(is_last) {
            warn!(tunnel, count, "suppressed repeated errors");
        }
    }
}

impl Site {
    pub fn update(&self, is_up: bool, round_trip: Option<Duration>, streams: usize) {
        self.is_up.store(is_up, Relaxed);
        self.round_trip_micros.store(round_trip.map_or(0, |time| time.as_micros() as u64), Relaxed);
        self.streams.store(streams, Relaxed);
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub fn round_trip(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.round_trip_micros.load(Relaxed))).filter(|time| !time.is_zero())
    }

    pub fn streams(&self) -> usize {
        self.streams.load(Relaxed)
    }
}
