//! What a hub knows about one site.

use std::sync::{Arc, Mutex, Weak};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Signals;
use super::account::{Account, QuotaLevel};
use super::calendar::get_unix_seconds;
use super::messages::{Limits, Report};
use super::store::StoredSite;
use crate::metrics::{self, Throttle, lock};
use crate::tls::{Acceptor, Peer};

/// The last release whose hello has no version.
const UNSTATED_VERSION: &str = "0.2.0";
const MAX_VERSION_LEN: usize = 32;

pub struct Site {
    /// The first name in its certificate, in lower case.
    pub name: String,
    pub account: Arc<Account>,
    log_throttle: Throttle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    record: StoredSite,
    /// Oldest first.
    tunnels: Vec<Weak<metrics::Site>>,
    report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SiteState {
    Up,
    Down,
    NeverConnected,
    OverQuota,
    Revoked,
}

/// One site, for `site list`, the status page and the metrics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteRow {
    pub name: String,
    pub tunnel: String,
    pub state: SiteState,
    pub version: Option<String>,
    /// In RFC 3339 form.
    pub last_seen: Option<String>,
    pub last_seen_age_seconds: Option<i64>,
    pub month: String,
    pub wire_bytes: u64,
    pub baseline_bytes: u64,
    pub quota: Option<u64>,
    /// It has used 80% of its quota, or more.
    pub quota_warning: bool,
    pub streams: usize,
    pub round_trip_seconds: Option<f64>,
    pub terms: Option<String>,
    /// What the site reports that it could not apply.
    pub faults: Vec<String>,
}

impl SiteState {
    pub const ALL: [Self; 5] = [Self::Up, Self::Down, Self::NeverConnected, Self::OverQuota, Self::Revoked];

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::NeverConnected => "never_connected",
            Self::OverQuota => "over_quota",
            Self::Revoked => "revoked",
        }
    }
}

impl Site {
    pub(super) fn new(tunnel: &str, name: &str, limits: Limits, signals: Arc<Signals>) -> Self {
        let account = Account::new(tunnel, Some(name), signals);
        account.set_limits(limits);
        Self {
            name: name.into(),
            account: account.into(),
            log_throttle: Throttle::default(),
            state: Mutex::default(),
        }
    }

    /// Whether a renewal of `peer`'s certificate has connected.
    pub fn has_replaced(&self, peer: &Peer) -> bool {
        lock(&self.state).record.renewed_at.is_some_and(|time| peer.not_before < time)
    }

    /// Returns true if `peer` has a renewed certificate, and this is its first tunnel.
    pub fn add_tunnel(&self, tunnel: &Arc<metrics::Site>, peer: &Peer, version: Option<&str>) -> bool {
        let is_version = |text: &&str| {
            text.len() <= MAX_VERSION_LEN
                && text.starts_with(|first: char| first.is_ascii_digit())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte))
        };
        let record = StoredSite {
            version: Some(version.unwrap_or(UNSTATED_VERSION)).filter(is_version).map(Into::into),
            last_seen: Some(get_unix_seconds()),
            certificate: peer.chain.first().map(|certificate| certificate.to_vec()),
            renewed_at: peer.is_renewal.then_some(peer.not_before),
        };
        let mut state = lock(&self.state);
        let is_first_renewal = record.renewed_at > state.record.renewed_at;
        merge_records(&mut state.record, &record);
        state.record.version = record.version;
        state.tunnels.retain(|tunnel| tunnel.strong_count() > 0);
        state.tunnels.push(Arc::downgrade(tunnel));
        // The site reports again on each tunnel, if it has anything to report.
        state.report = Report::default();
        is_first_renewal
    }

    /// Limits the lines that the site can cause at will.
    pub fn admits_log_line(&self) -> bool {
        self.log_throttle.take_suppressed(false);
        self.log_throttle.admits()
    }

    pub fn mark_seen(&self) {
        lock(&self.state).record.last_seen = Some(get_unix_seconds());
    }

    pub fn set_report(&self, report: Report) {
        let (report, mut state) = (report.sanitize(), lock(&self.state));
        // One line for each report, since the site decides how many faults it has.
        if let Some(cause) = report.faults.iter().find(|fault| !state.report.faults.contains(fault))
            && self.admits_log_line()
        {
            warn!(
                peer = self.name,
                cause,
                count = report.faults.len(),
                "the site could not apply its settings"
            );
        }
        state.report = report;
    }

    pub(super) fn merge_record(&self, other: &StoredSite) {
        merge_records(&mut lock(&self.state).record, other);
    }

    pub(super) fn get_record(&self) -> StoredSite {
        if self.get_tunnels().iter().any(|tunnel| tunnel.is_up()) {
            self.mark_seen();
        }
        lock(&self.state).record.clone()
    }

    pub(super) fn create_row(&self, tunnel: &str, acceptor: Option<&Acceptor>) -> SiteRow {
        let (record, tunnels, usage) = (self.get_record(), self.get_tunnels(), self.account.update());
        let (live, report) =
            (tunnels.iter().rfind(|tunnel| tunnel.is_up()), lock(&self.state).report.clone());
        let is_blocked_by_site = report.is_over_quota && !usage.is_over_quota;
        let explanation = is_blocked_by_site
            .then(|| "it is over its quota by its own count, which has more than this hub's".into());
        let certificate = record.certificate.as_deref().zip(acceptor);
        let state = match live {
            None if certificate.is_some_and(|(der, acceptor)| acceptor.lists_certificate(&der.into())) => {
                SiteState::Revoked
            }
            None if record.last_seen.is_none() => SiteState::NeverConnected,
            _ if usage.is_over_quota || live.is_some() && report.is_over_quota => SiteState::OverQuota,
            None => SiteState::Down,
            Some(_) => SiteState::Up,
        };
        SiteRow {
            name: self.name.clone(),
            tunnel: tunnel.into(),
            state,
            version: record.version,
            last_seen: record.last_seen.and_then(|time| Some(Timestamp::from_second(time).ok()?.to_string())),
            last_seen_age_seconds: record
                .last_seen
                .map(|time| get_unix_seconds().saturating_sub(time).max(0)),
            month: usage.month.to_string(),
            wire_bytes: usage.traffic.wire_bytes,
            baseline_bytes: usage.traffic.baseline_bytes.max(0) as u64,
            quota: usage.quota,
            quota_warning: usage.level != QuotaLevel::Normal,
            streams: tunnels.iter().map(|tunnel| tunnel.streams()).sum(),
            round_trip_seconds: live.and_then(|tunnel| tunnel.round_trip()).map(|time| time.as_secs_f64()),
            terms: live.map(|tunnel| lock(&tunnel.terms).clone()),
            faults: if live.is_some() {
                report.faults.into_iter().chain(explanation).collect()
            } else {
                Vec::new()
            },
        }
    }

    fn get_tunnels(&self) -> Vec<Arc<metrics::Site>> {
        lock(&self.state).tunnels.iter().filter_map(Weak::upgrade).collect()
    }
}

/// Keeps the later of each value.
fn merge_records(record: &mut StoredSite, other: &StoredSite) {
    if other.last_seen > record.last_seen {
        (record.last_seen, record.version) = (other.last_seen, other.version.clone());
    }
    let get_start =
        |site: &StoredSite| site.certificate.clone().map(|der| Peer::new(&[der.into()]).not_before);
    if other.certificate != record.certificate && get_start(other) > get_start(record) {
        record.certificate.clone_from(&other.certificate);
    }
    record.renewed_at = record.renewed_at.max(other.renewed_at);
}
