//! What outlives a connection.

use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use super::budget::Budget;

/// What every connection of the process shares.
pub struct Shared {
    pub budget: Budget,
    /// Cancelled when `drain` is over.
    pub closing: CancellationToken,
    /// There may be pages to give back to the kernel.
    pub memory_freed: AtomicBool,
}
