//! The latest fault of each kind, and whether it still holds.

use std::sync::Mutex;
use std::time::Instant;

use super::lock;
use crate::protocol::Side;

/// One for each reason and leg, so that a flood of one kind hides no other. The newest is first.
#[derive(Default)]
pub struct Faults(Mutex<Vec<(Fault, u64)>>);

#[derive(Clone)]
pub struct Fault {
    pub reason: &'static str,
    pub leg: Option<Side>,
    /// It arose at the other end of a tunnel.
    pub is_remote: bool,
    /// The other end of the tunnel that the connection went through.
    pub peer: Option<String>,
    pub cause: String,
    pub time: Instant,
    /// Present while it holds. Most faults are single events, and never have one.
    pub awaits: Option<Repair>,
}

/// What shows that a fault is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    BrokerReached,
    /// No address is down while a later one serves.
    AddressesUp,
    LinkUp,
    CertificatesLoaded,
}

impl Fault {
    pub fn new(reason: &'static str, cause: impl ToString) -> Self {
        let (cause, time) = (cause.to_string(), Instant::now());
        Self { reason, leg: None, is_remote: false, peer: None, cause, time, awaits: None }
    }

    pub fn until(self, repair: Repair) -> Self {
        Self { awaits: Some(repair), ..self }
    }
}

impl Faults {
    pub fn note(&self, fault: Fault) {
        let mut faults = lock(&self.0);
        let same = faults.iter().position(|(old, _)| (old.reason, old.leg) == (fault.reason, fault.leg));
        // A single event doesn't end a current fault of its kind.
        if let Some((old, count)) = same.map(|index| &mut faults[index])
            && old.awaits.is_some()
            && fault.awaits.is_none()
        {
            *count += 1;
            return;
        }
        let earlier = same.map_or(0, |index| faults.remove(index).1);
        faults.insert(0, (fault, earlier + 1));
    }

    pub fn repaired(&self, repair: Repair) {
        self.repaired_by(repair, Instant::now());
    }

    /// Faults since `time` still hold.
    pub fn repaired_by(&self, repair: Repair, time: Instant) {
        for (fault, _) in lock(&self.0).iter_mut().filter(|(fault, _)| fault.time <= time) {
            fault.awaits.take_if(|awaited| *awaited == repair);
        }
    }

    pub fn awaits(&self, repair: Repair) -> bool {
        lock(&self.0).iter().any(|(fault, _)| fault.awaits == Some(repair))
    }

    /// Updates the cause and time of the newest fault that awaits `repair`. Returns whether there is one.
    pub fn confirm(&self, repair: Repair, cause: &str) -> bool {
        let mut faults = lock(&self.0);
        let newest = faults.iter_mut().find(|(fault, _)| fault.awaits == Some(repair));
        newest.map(|(fault, _)| (fault.cause, fault.time) = (cause.into(), Instant::now())).is_some()
    }

    /// Each with the number of its kind so far.
    pub fn latest(&self) -> Vec<(Fault, u64)> {
        lock(&self.0).clone()
    }
}
