//! The delay before dialling again: short while someone waits, and otherwise bounded by what attempts cost.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::futures::Notified;
use tokio::time::{Instant, sleep, timeout_at};

use super::endpoint::Endpoint;
use super::error::HANDSHAKE_COST;
use crate::metrics::lock;

const INITIAL_DELAY: Duration = Duration::from_millis(100);
const GROWTH_FACTOR: f32 = 1.5;

/// With nobody waiting, the longest delay is an attempt's cost at this rate, in bytes a second.
/// Jitter raises the mean rate by a third, which makes 7 MB a month.
const IDLE_BYTE_RATE: u64 = 2;

/// The longest delays while a stream or a client waits: after an attempt of a few packets, and after a handshake.
const MAX_DELAY_AFTER_CONNECT: Duration = Duration::from_secs(2);
const MAX_DELAY_AFTER_HANDSHAKE: Duration = Duration::from_secs(5);
const MAX_CONNECT_COST: usize = 2000;

pub(super) struct Backoff {
    next_delay: Duration,
}

/// The backoff for links that end soon after their handshake. It outlasts each tunnel, as those time out.
#[derive(Default)]
pub(super) struct ShortLinkBackoff(Mutex<Option<Backoff>>);

/// The time until the next attempt.
#[derive(Clone, Copy)]
pub(super) struct Delay {
    /// If a stream or a client is waiting.
    min: Duration,
    max: Duration,
}

impl Backoff {
    pub(super) fn new() -> Self {
        Self { next_delay: INITIAL_DELAY }
    }

    /// `cost` is the failed attempt's, in IP bytes.
    pub(super) fn compute_delay(&mut self, cost: usize) -> Delay {
        let urgent_limit =
            if cost <= MAX_CONNECT_COST { MAX_DELAY_AFTER_CONNECT } else { MAX_DELAY_AFTER_HANDSHAKE };
        let idle_limit = Duration::from_secs(cost as u64 / IDLE_BYTE_RATE).max(urgent_limit);
        let delay = self.next_delay.min(idle_limit);
        self.next_delay = delay.mul_f32(GROWTH_FACTOR);
        // Sites that lost their hub together must not all return at one instant.
        let jitter = 0.5 + fastrand::f32() / 2.0;
        Delay { min: delay.min(urgent_limit).mul_f32(jitter), max: delay.mul_f32(jitter) }
    }
}

impl ShortLinkBackoff {
    /// A link that ends sooner than this counts as a failed attempt.
    pub(super) const MIN_STABLE_DURATION: Duration = Duration::from_secs(5);

    pub(super) fn record_new_link(&self) {
        lock(&self.0).get_or_insert_with(Backoff::new);
    }

    pub(super) fn record_stable_link(&self) {
        *lock(&self.0) = None;
    }

    /// `None` if the latest link was stable.
    pub(super) fn compute_delay(&self) -> Option<Delay> {
        lock(&self.0).as_mut().map(|backoff| backoff.compute_delay(HANDSHAKE_COST))
    }
}

impl Delay {
    /// After an attempt that succeeded, though briefly: waiting streams get the next one almost at once.
    pub(super) fn limit_for_success(self) -> Self {
        Self { min: self.min.min(INITIAL_DELAY), ..self }
    }

    /// `demand` ends the wait early. Create it before the attempt, so that a reload during that is not missed.
    pub(super) async fn wait(self, endpoint: &Endpoint, demand: Notified<'_>, has_streams: bool) {
        let deadline = Instant::now() + self.max;
        sleep(self.min).await;
        if !has_streams && endpoint.client_queue.is_empty() {
            let _ = timeout_at(deadline, demand).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_failures_costs_under_10_mb_and_waiting_clients_retry_within_seconds() {
        fastrand::seed(1);
        for cost in [140, 540, 1100, 2800, 6500, 20_000] {
            let (mut backoff, mut elapsed, mut total_cost) = (Backoff::new(), Duration::ZERO, 0);
            while elapsed < Duration::from_hours(31 * 24) {
                let delay = backoff.compute_delay(cost);
                assert!(delay.min <= MAX_DELAY_AFTER_HANDSHAKE && delay.max <= elapsed + INITIAL_DELAY * 2);
                (elapsed, total_cost) = (elapsed + delay.max, total_cost + cost);
            }
            assert!(total_cost < 8_000_000, "cost={cost} total_cost={total_cost}");
        }
    }
}
