//! What the proxy counts about itself and its traffic.

use std::sync::{Mutex, MutexGuard, PoisonError};

mod faults;
mod meter;
mod stats;
mod throttle;
mod tunnel;

pub use self::faults::{Fault, Faults, Repair};
pub use self::meter::{Meter, Metered};
pub use self::stats::{Counter, Listed, PortStats, Reload, Saving, Since, Status};
pub use self::throttle::Throttle;
pub use self::tunnel::{Site, Traffic, TunnelStats};

/// A panic in one connection must not stop the counting of others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
