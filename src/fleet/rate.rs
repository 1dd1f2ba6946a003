//! `max_rate`, for one direction of all of a site's links.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::metrics::lock;

/// A leaky bucket, stored as the time at which it will be empty.
pub struct RateLimiter {
    empty_at: Mutex<Instant>,
    /// How far traffic may run ahead of the rate.
    burst: Duration,
}

impl RateLimiter {
    pub(super) fn new(burst: Duration) -> Self {
        Self { empty_at: Instant::now().into(), burst }
    }

    pub fn charge(&self, byte_count: usize, bits_per_second: u64, now: Instant) {
        let mut empty_at = lock(&self.empty_at);
        *empty_at =
            empty_at.max(now) + Duration::from_secs_f64(8.0 * byte_count as f64 / bits_per_second as f64);
    }

    /// When traffic may continue, unless it may now.
    pub fn get_resume_time(&self, now: Instant) -> Option<Instant> {
        let empty_at = *lock(&self.empty_at);
        (empty_at > now + self.burst).then(|| empty_at - self.burst)
    }
}
