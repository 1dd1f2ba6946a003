//! One site's IP bytes, and its limits. A hub has an account for each site, and a site has its own.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::civil::Date;
use serde::Serialize;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Signals;
use super::calendar::{BillingMonth, get_today};
use super::messages::Limits;
use super::rate::RateLimiter;
use crate::config::{MIN_RATE, Port};
use crate::connection::{Close, Reason};
use crate::metrics::{Counter, lock};

const WARNING_PERCENT: u64 = 80;

/// Enough to cover a late timer.
const SEND_BURST: Duration = Duration::from_millis(20);

/// A peer that limits itself never exceeds this, even if the network delivers its packets in bursts.
const RECEIVE_BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Traffic {
    /// IP bytes on the link, in both directions.
    pub wire_bytes: u64,
    /// IP bytes of the same connections, outside the tunnel. What a fault kept from being passed on is
    /// subtracted when the connection ends, so a day's can be negative.
    pub baseline_bytes: i64,
}

pub type DailyTraffic = BTreeMap<Date, Traffic>;

pub struct Account {
    /// The bytes that meters have read since the last [`Self::update`].
    pub wire: Arc<Counter>,
    pub baseline: Arc<Counter>,
    pub send_limiter: RateLimiter,
    pub receive_limiter: RateLimiter,
    signals: Arc<Signals>,
    tunnel: String,
    /// `None` in a site's own account.
    site: Option<String>,
    state: Mutex<State>,
    /// Copies of `limits`, for the relay's path. The rate is 0 if there is none.
    has_quota: AtomicBool,
    max_rate: AtomicU64,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// The recent days that the database has.
    saved: DailyTraffic,
    unsaved: DailyTraffic,
    limits: Limits,
    level: QuotaLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QuotaLevel {
    #[default]
    Normal,
    Warning,
    Exceeded,
}

/// An account's current billing month.
pub struct Usage {
    pub month: BillingMonth,
    pub traffic: Traffic,
    pub quota: Option<u64>,
    /// By this end's count.
    pub level: QuotaLevel,
    /// By either end's count.
    pub is_over_quota: bool,
}

impl Account {
    pub(super) fn new(tunnel: &str, site: Option<&str>, signals: Arc<Signals>) -> Self {
        Self {
            wire: Arc::default(),
            baseline: Arc::default(),
            send_limiter: RateLimiter::new(SEND_BURST),
            receive_limiter: RateLimiter::new(RECEIVE_BURST),
            signals,
            tunnel: tunnel.into(),
            site: site.map(Into::into),
            state: Mutex::default(),
            has_quota: false.into(),
            max_rate: 0.into(),
            changes: watch::Sender::new(()),
        }
    }

    pub fn has_quota(&self) -> bool {
        self.has_quota.load(Relaxed)
    }

    /// In bits a second.
    pub fn get_max_rate(&self) -> Option<u64> {
        Some(self.max_rate.load(Relaxed)).filter(|rate| *rate > 0)
    }

    /// It is marked when the limits or the quota level change, or there is something to tell the other end.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Adds the bytes that meters have read to today's, and compares the month's with the quota.
    pub fn update(&self) -> Usage {
        let (mut state, today) = (lock(&self.state), get_today());
        let new =
            Traffic { wire_bytes: self.wire.take(), baseline_bytes: self.baseline.take().cast_signed() };
        if new != Traffic::default() {
            *state.unsaved.entry(today).or_default() += new;
        }
        let Limits { quota, quota_reset_day, is_over_quota, .. } = state.limits;
        let month = BillingMonth::containing(today, quota_reset_day);
        let mut traffic = sum_days(&state.saved, month.get_days(quota_reset_day));
        traffic += sum_days(&state.unsaved, month.get_days(quota_reset_day));
        let level = match quota {
            Some(quota) if traffic.wire_bytes >= quota => QuotaLevel::Exceeded,
            Some(quota) if traffic.wire_bytes >= quota / 100 * WARNING_PERCENT => QuotaLevel::Warning,
            _ => QuotaLevel::Normal,
        };
        if std::mem::replace(&mut state.level, level) != level {
            self.log_level(level, traffic.wire_bytes, quota);
            self.signals.save_requested.notify_one();
            self.notify();
        }
        Usage { month, traffic, quota, level, is_over_quota: is_over_quota || level == QuotaLevel::Exceeded }
    }

    /// Fails if a connection of `port` must be reset or refused.
    pub fn check_quota(&self, port: &Port) -> Result<(), Close> {
        let State { limits, level, .. } = &*lock(&self.state);
        let is_listed =
            |service: &str| limits.quota_exempt.iter().any(|name| name.eq_ignore_ascii_case(service));
        match limits.quota.filter(|_| limits.is_over_quota || *level == QuotaLevel::Exceeded) {
            Some(quota) if !port.is_quota_exempt && !port.get_service_name().is_some_and(is_listed) => {
                let cause = format!(
                    "the site has used its `quota` of {quota} bytes for this month: raise it at the hub"
                );
                Err(Close::new(Reason::Quota, None, cause))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        self.has_quota.store(limits.quota.is_some(), Relaxed);
        self.max_rate.store(limits.max_rate.map_or(0, |rate| rate.max(MIN_RATE)), Relaxed);
        lock(&self.state).limits = limits;
        self.update();
        self.notify();
    }

    pub(super) fn notify(&self) {
        self.changes.send_replace(());
    }

    pub(super) fn get_unsaved(&self) -> DailyTraffic {
        self.update();
        lock(&self.state).unsaved.clone()
    }

    /// `days` is from [`Self::get_unsaved`], and has been added to the database.
    pub(super) fn mark_saved(&self, days: &DailyTraffic) {
        let State { saved, unsaved, .. } = &mut *lock(&self.state);
        for (day, traffic) in days {
            *saved.entry(*day).or_default() += *traffic;
            unsaved.entry(*day).and_modify(|rest| {
                rest.wire_bytes -= traffic.wire_bytes;
                rest.baseline_bytes -= traffic.baseline_bytes;
            });
        }
        unsaved.retain(|_, traffic| *traffic != Traffic::default());
    }

    /// The database has been lost, so the next one gets what is known.
    pub(super) fn mark_all_unsaved(&self) {
        let State { saved, unsaved, .. } = &mut *lock(&self.state);
        add_days(unsaved, std::mem::take(saved));
    }

    /// The database can have more than we wrote, from a process that this one has taken over from.
    pub(super) fn replace_saved(&self, days: DailyTraffic) {
        lock(&self.state).saved = days;
        self.update();
    }

    fn log_level(&self, level: QuotaLevel, wire_bytes: u64, quota: Option<u64>) {
        let (tunnel, peer) = (&self.tunnel, &self.site);
        match level {
            QuotaLevel::Normal => {
                info!(tunnel, peer, wire_bytes, quota, "the site is within its quota again")
            }
            QuotaLevel::Warning => {
                warn!(tunnel, peer, wire_bytes, quota, "the site has used {WARNING_PERCENT}% of its quota")
            }
            QuotaLevel::Exceeded => warn!(
                tunnel,
                peer, wire_bytes, quota, "the site is over its quota, and its streams are reset"
            ),
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.wire_bytes = self.wire_bytes.saturating_add(other.wire_bytes);
        self.baseline_bytes = self.baseline_bytes.saturating_add(other.baseline_bytes);
    }
}

pub(super) fn add_days(days: &mut DailyTraffic, other: DailyTraffic) {
    other.into_iter().for_each(|(day, traffic)| *days.entry(day).or_default() += traffic);
}

pub(super) fn sum_days(days: &DailyTraffic, range: Range<Date>) -> Traffic {
    let mut total = Traffic::default();
    days.range(range).for_each(|(_, traffic)| total += *traffic);
    total
}
