//! Which of a port's broker faults are current, and the background probes that confirm or clear them.
//!
//! Nothing is dialled unless a fault is current, or the broker has just closed a connection without a response.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use super::probe::{ProbeError, Prober};
use crate::address::Address;
use crate::config::Port;
use crate::connection::Reason;
use crate::metrics::{Fault, PortStats, Repair, lock};
use crate::protocol::Side;

/// The interval is a quarter of the outage's duration, within these bounds.
const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Health {
    stats: Arc<PortStats>,
    state: Mutex<State>,
    reload: Notify,
}

#[derive(Default)]
struct State {
    /// Weak, so that probes stop once the port is removed.
    port: Weak<Port>,
    route: String,
    /// Addresses that are down while a later one serves.
    bypassed: HashMap<Address, Retrier>,
    /// Addresses that closed a connection without a response, and have not been probed since.
    suspects: HashSet<Address>,
    /// Addresses that accept connections and serve none, each with the cause.
    rejections: HashMap<Address, String>,
    is_monitoring: bool,
}

/// What dials a bypassed address in the background.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retrier {
    Health,
    Failover,
}

impl Health {
    pub fn new(stats: Arc<PortStats>) -> Self {
        Self { stats, state: Mutex::default(), reload: Notify::new() }
    }

    /// Discards what is known of addresses that `port` no longer has, and probes any fault that remains.
    pub fn reconfigure(&self, port: &Arc<Port>) {
        let mut state = lock(&self.state);
        state.port = Arc::downgrade(port);
        state.rejections.retain(|address, _| port.addresses().contains(address));
        state.suspects.retain(|address| port.addresses().contains(address));
        state.bypassed.retain(|address, _| port.addresses().contains(address));
        self.clear_failover_fault(&state);
        let route = port.route.to_string();
        let has_new_route = mem::replace(&mut state.route, route.clone()) != route;
        if has_new_route && !(state.is_monitoring && port.tunnel(Side::Broker).is_none()) {
            // The fault is that of another route, and no probe will replace it.
            self.stats.faults.repaired(Repair::BrokerReached);
            self.stats.faults.repaired(Repair::LinkUp);
        }
        self.reload.notify_waiters();
    }

    pub fn is_beyond_tunnel(&self) -> bool {
        lock(&self.state).port.upgrade().is_some_and(|port| port.tunnel(Side::Broker).is_some())
    }

    /// A connection to `address` has been established.
    pub fn note_connected(&self, address: &Address) {
        let mut state = lock(&self.state);
        if state.bypassed.remove(address).is_some() {
            self.clear_failover_fault(&state);
        }
        if !state.rejections.contains_key(address) {
            self.stats.faults.repaired(Repair::BrokerReached);
        }
    }

    /// The broker has sent data. `address` is `None` if it is beyond a tunnel.
    pub fn note_response(&self, address: Option<&Address>) {
        if let Some(address) = address {
            lock(&self.state).rejections.remove(address);
        }
        self.stats.faults.repaired(Repair::BrokerReached);
    }

    pub fn note_bypassed(self: &Arc<Self>, address: &Address, cause: &str, retrier: Retrier) {
        let mut state = lock(&self.state);
        // A client that connected before a reload may have tried an address that is gone.
        if !state.port.upgrade().is_some_and(|port| port.addresses().contains(address)) {
            return;
        }
        state.bypassed.insert(address.clone(), retrier);
        self.note_fault("failover", format!("{address} was passed over: {cause}"), Repair::AddressesUp);
        drop(state);
        self.start_monitor();
    }

    /// Takes over the retries of `address`, if it is still bypassed.
    pub fn resume_probes(&self, address: &Address) {
        if let Some(retrier) = lock(&self.state).bypassed.get_mut(address) {
            *retrier = Retrier::Health;
        }
    }

    /// `address` has closed a connection without a response. A probe decides whether that is a fault.
    pub fn note_suspect(self: &Arc<Self>, address: &Address) {
        lock(&self.state).suspects.insert(address.clone());
        self.start_monitor();
    }

    /// Why `address` serves no client, if a probe has found that.
    pub fn get_rejection(&self, address: &Address) -> Option<String> {
        lock(&self.state).rejections.get(address).cloned()
    }

    /// Call it on a worker thread, once a fault is current. A port has one monitor at most.
    pub fn start_monitor(self: &Arc<Self>) {
        if !mem::replace(&mut lock(&self.state).is_monitoring, true) {
            tokio::task::spawn_local(self.clone().run_monitor());
        }
    }

    async fn run_monitor(self: Arc<Self>) {
        let mut start = Instant::now();
        // A failed connection is evidence already, whereas a suspect has yet to be confirmed.
        let mut port = {
            let state = lock(&self.state);
            state.port.upgrade().filter(|_| !state.suspects.is_empty())
        };
        loop {
            let reload = self.reload.notified();
            if let Some(port) = port {
                self.probe_addresses(&port).await;
            }
            let interval = (start.elapsed() / 4).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
            let has_reloaded = timeout(interval, reload).await.is_ok();
            let mut state = lock(&self.state);
            let has_fault = self.stats.faults.awaits(Repair::BrokerReached)
                || !state.bypassed.is_empty()
                || !state.rejections.is_empty();
            if has_reloaded || !has_fault {
                start = Instant::now();
            }
            port = state.port.upgrade().filter(|port| !port.addresses().is_empty());
            if port.is_none() || (!has_fault && state.suspects.is_empty()) {
                state.is_monitoring = false;
                return;
            }
        }
    }

    /// Probes each address that is in doubt. If none is known to work, it probes in order until one does.
    async fn probe_addresses(self: &Arc<Self>, port: &Port) {
        let (start, faults) = (Instant::now(), &self.stats.faults);
        let mut is_unreachable = faults.awaits(Repair::BrokerReached);
        let mut failures = Vec::<(&Address, String)>::new();
        for address in port.addresses() {
            let (is_suspect, is_bypassed) = {
                let mut state = lock(&self.state);
                let is_suspect = state.suspects.remove(address) | state.rejections.contains_key(address);
                (is_suspect, state.bypassed.get(address) == Some(&Retrier::Health))
            };
            if !(is_unreachable || is_suspect || is_bypassed) {
                continue;
            }
            let prober = Prober { port, address, meter: self.stats.wire(Side::Broker) };
            let result = prober.probe(is_suspect, &mut ()).await;
            // A reload has made the result obsolete, and the next round follows at once.
            if !std::ptr::eq(lock(&self.state).port.as_ptr(), port) {
                return;
            }
            match result {
                Ok(()) if is_unreachable => {
                    is_unreachable = false;
                    failures
                        .iter()
                        .for_each(|(address, cause)| self.note_bypassed(address, cause, Retrier::Health));
                    self.note_recovery(address);
                    faults.repaired_by(Repair::BrokerReached, start);
                    info!(port = port.name, broker = %address, "the broker is reachable again");
                }
                Ok(()) => self.note_recovery(address),
                Err(ProbeError::Unreachable(cause)) => {
                    lock(&self.state).rejections.remove(address);
                    failures.push((address, cause));
                }
                // Clients don't fail over from it, so a later address is no repair.
                Err(ProbeError::Rejected(cause)) => {
                    is_unreachable = false;
                    self.note_rejection(port, address, format!("{address}: {cause}"));
                }
            }
        }
        if is_unreachable {
            let causes =
                Vec::from_iter(failures.iter().map(|(address, cause)| format!("{address}: {cause}")));
            faults.confirm(Repair::BrokerReached, &causes.join("; "));
        }
    }

    fn note_recovery(&self, address: &Address) {
        let mut state = lock(&self.state);
        state.rejections.remove(address);
        state.bypassed.remove(address);
        self.clear_failover_fault(&state);
    }

    fn note_rejection(&self, port: &Port, address: &Address, cause: String) {
        if lock(&self.state).rejections.insert(address.clone(), cause.clone()).is_none() {
            warn!(port = port.name, cause, "the broker accepts connections but does not serve them");
        }
        if !self.stats.faults.confirm(Repair::BrokerReached, &cause) {
            self.note_fault(Reason::Connect.name(), cause, Repair::BrokerReached);
        }
    }

    fn note_fault(&self, reason: &'static str, cause: String, repair: Repair) {
        self.stats.faults.note(Fault { leg: Some(Side::Broker), ..Fault::new(reason, cause).until(repair) });
    }

    fn clear_failover_fault(&self, state: &State) {
        if state.bypassed.is_empty() {
            self.stats.faults.repaired(Repair::AddressesUp);
        }
    }
}
