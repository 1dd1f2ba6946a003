//! A hub's sites, for one `[[tunnel]]` that listens: every one that was invited or seen.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;

use super::Signals;
use super::authority::{get_sites_directory, read_invitations};
use super::messages::{Limits, ManagedSettings, ManagementError, ServiceDescription, Settings};
use super::site::{Site, SiteRow};
use super::store::StoredSite;
use crate::codec::Package;
use crate::config::{Config, Port, Route, Tunnel, TunnelEnd};
use crate::metrics::lock;
use crate::protocol::Side;
use crate::tls::{Acceptor, Peer};

/// A directory that changed this recently may change again with the same modification time.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(2);

pub struct Registry {
    /// The tunnel's, in lower case.
    pub(super) key: String,
    pub signals: Arc<Signals>,
    config: ArcSwap<HubConfig>,
    /// By name, in lower case.
    sites: Mutex<BTreeMap<String, Arc<Site>>>,
    /// The modification time of the CA's directory of invitations, when it was last read.
    invitations_time: Mutex<Option<SystemTime>>,
}

struct HubConfig {
    tunnel: Arc<Tunnel>,
    /// Those that use the tunnel, in either direction.
    ports: Vec<Arc<Port>>,
}

impl HubConfig {
    fn new(tunnel: &Arc<Tunnel>, config: &Config) -> Self {
        let uses_tunnel =
            |port: &&Arc<Port>| Side::BOTH.iter().any(|side| port.tunnel(*side) == Some(&tunnel.name));
        Self { tunnel: tunnel.clone(), ports: config.ports.iter().filter(uses_tunnel).cloned().collect() }
    }

    fn get_limits(&self, site: &str) -> Limits {
        let (policy, quota_reset_day) =
            (self.tunnel.fleet.get_site_policy(site), self.tunnel.fleet.quota_reset_day);
        Limits { quota: policy.quota, max_rate: policy.max_rate, quota_reset_day, ..Limits::default() }
    }
}

impl Registry {
    pub(super) fn new(key: String, tunnel: &Arc<Tunnel>, config: &Config, signals: Arc<Signals>) -> Self {
        let config = ArcSwap::from_pointee(HubConfig::new(tunnel, config));
        Self { key, signals, config, sites: Mutex::default(), invitations_time: Mutex::default() }
    }

    pub(super) fn reconfigure(&self, tunnel: &Arc<Tunnel>, config: &Config) {
        let config = Arc::new(HubConfig::new(tunnel, config));
        self.config.store(config.clone());
        self.get_sites().iter().for_each(|site| site.account.set_limits(config.get_limits(&site.name)));
    }

    pub fn get_tunnel(&self) -> Arc<Tunnel> {
        self.config.load().tunnel.clone()
    }

    /// Adds it if it is new. `name` is in lower case.
    pub fn get_site(&self, name: &str) -> Arc<Site> {
        let create_site = || {
            Arc::new(Site::new(&self.key, name, self.config.load().get_limits(name), self.signals.clone()))
        };
        lock(&self.sites).entry(name.into()).or_insert_with(create_site).clone()
    }

    pub(super) fn find_site(&self, name: &str) -> Option<Arc<Site>> {
        lock(&self.sites).get(name).cloned()
    }

    pub(super) fn get_sites(&self) -> Vec<Arc<Site>> {
        lock(&self.sites).values().cloned().collect()
    }

    /// In the order of their names. It reads files.
    pub fn list_sites(&self) -> Vec<SiteRow> {
        self.add_invitations();
        let (tunnel, acceptor) = (self.get_tunnel(), self.get_acceptor());
        self.get_sites().iter().map(|site| site.create_row(&tunnel.name, acceptor.as_deref())).collect()
    }

    pub fn get_acceptor(&self) -> Option<Arc<Acceptor>> {
        let TunnelEnd::Listens { tls, .. } = &self.get_tunnel().end else { return None };
        Some(tls.acceptor.current())
    }

    /// What `peer` should have now.
    pub fn create_settings(&self, site: &Site, peer: &Peer, is_managed: bool) -> Settings {
        let config = self.config.load();
        let ports = config.ports.iter().filter(|port| match &port.route {
            Route::Tunnel { peer: name, .. } => name.as_ref().is_some_and(|name| peer.names.contains(name)),
            Route::Dial { .. } => port.is_for(peer),
        });
        let mut limits = config.get_limits(&site.name);
        if limits.quota.is_some() {
            limits.is_over_quota = site.account.update().is_over_quota;
            let exempt = ports.clone().filter(|port| port.is_quota_exempt);
            limits.quota_exempt = exempt.filter_map(|port| port.get_service_name().map(Into::into)).collect();
        }
        let managed = is_managed.then(|| {
            let services = ports.filter_map(|port| ServiceDescription::new(port)).collect();
            let dictionary = config.tunnel.fleet.deployment.as_ref().map(|package| package.id.clone());
            ManagedSettings::new(config.tunnel.get_timing(&site.name), services, dictionary)
        });
        Settings { limits, managed }
    }

    pub fn get_package(&self, id: &str) -> Result<Arc<Package>, ManagementError> {
        let package = self.get_tunnel().fleet.deployment.clone();
        package.filter(|package| package.id == id).ok_or(ManagementError::NotDeployed)
    }

    /// Adds what the database knows. Returns the sites of which it knows less.
    pub(super) fn merge_stored(&self, stored: &HashMap<String, StoredSite>) -> Vec<(String, StoredSite)> {
        self.add_invitations();
        stored.iter().for_each(|(name, record)| self.get_site(name).merge_record(record));
        let records = self.get_sites().into_iter().map(|site| (site.name.clone(), site.get_record()));
        records.filter(|(name, record)| stored.get(name) != Some(record)).collect()
    }

    fn add_invitations(&self) {
        let tunnel = self.get_tunnel();
        let TunnelEnd::Listens { tls, .. } = &tunnel.end else { return };
        let Some(directory) = tls.acceptor.path("client_ca").map(|ca| get_sites_directory(&ca)) else {
            return;
        };
        let Ok(time) = directory.metadata().and_then(|metadata| metadata.modified()) else { return };
        let mut last_time = lock(&self.invitations_time);
        if *last_time != Some(time) {
            *last_time =
                Some(time).filter(|time| !time.elapsed().is_ok_and(|age| age < TIMESTAMP_GRANULARITY));
            for (name, certificate) in read_invitations(&directory) {
                self.get_site(&name)
                    .merge_record(&StoredSite { certificate: Some(certificate), ..StoredSite::default() });
            }
        }
    }
}
