//! Running many sites from one hub: the registry of sites, their usage and limits, and what a hub
//! distributes to them. docs/fleet.md is the manual.
//!
//! A [`Fleet`] has a [`Registry`] for each tunnel that listens and an [`Agent`] for each that dials. They live
//! in memory, and are synchronised with the state directory off the relay's threads.

mod account;
mod agent;
mod authority;
pub mod broker;
mod calendar;
pub mod capture;
pub mod control;
pub mod deploy;
mod editor;
pub mod hub;
pub mod invitation;
pub mod messages;
mod overlay;
mod persistence;
mod ports;
mod rate;
mod redact;
mod registry;
pub mod service;
mod site;
mod site_file;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

pub use self::account::{Account, DailyTraffic, QuotaLevel, Traffic, Usage};
pub use self::agent::Agent;
pub use self::calendar::{BillingMonth, get_today};
use self::control::{Request, Response};
pub use self::editor::Outcome;
pub use self::registry::Registry;
pub use self::site::{Site, SiteRow, SiteState};
pub use self::store::StoreError;
use crate::config::{self, Config, Entry, Tunnel};
use crate::metrics::lock;

pub struct Fleet {
    pub signals: Arc<Signals>,
    directory: PathBuf,
    /// A command only reads, so that it never leaves files that the service's user can't write.
    is_read_only: bool,
    /// By tunnel name, in lower case. A tunnel that is removed stays, since it may still be draining.
    registries: Mutex<BTreeMap<String, Arc<Registry>>>,
    agents: Mutex<BTreeMap<String, Arc<Agent>>>,
    /// The registries of the config in use.
    active_registries: Mutex<Vec<Arc<Registry>>>,
    /// Held while the database is in use.
    store_lock: Mutex<()>,
    store_error: Mutex<Option<String>>,
}

/// What the process must act on.
#[derive(Default)]
pub struct Signals {
    /// A hub has changed a managed tunnel, so [`Fleet::prepare_config`] has a new result.
    pub config_changed: Notify,
    /// [`Fleet::synchronize`] should not wait for its interval.
    pub save_requested: Notify,
}

/// One `[[tunnel]]`'s part in the fleet.
#[derive(Clone)]
pub enum Member {
    Hub(Arc<Registry>),
    Site(Arc<Agent>),
}

/// A mistake on the command line that shows only after parsing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Of a site or a service. It must be safe as a file's name and a certificate's.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_valid.then(|| text.into()).ok_or(
        "a name has up to 64 ASCII letters, digits, `-`, `_` and `.`, and starts with a letter or digit",
    )
}

impl Fleet {
    pub fn new(directory: &Path) -> Self {
        Self {
            signals: Arc::default(),
            directory: directory.into(),
            is_read_only: false,
            registries: Mutex::default(),
            agents: Mutex::default(),
            active_registries: Mutex::default(),
            store_lock: Mutex::default(),
            store_error: Mutex::default(),
        }
    }

    /// For a command: the state as it was last saved, and the config that `run` would start with.
    pub fn read(file: &Config) -> Result<(Self, Config), config::Error> {
        let fleet = Self { is_read_only: true, ..Self::new(&file.state_directory) };
        let config = fleet.prepare_config(file)?;
        fleet.reconfigure(&config);
        Ok((fleet, config))
    }

    /// For a command: the running hub's list, or else the one that it last saved.
    pub fn list_sites_of(
        file: &Config,
        month: Option<BillingMonth>,
    ) -> anyhow::Result<(Vec<SiteRow>, Outcome)> {
        editor::find_hub_tunnel(file, None)?;
        if let Some(Response::Sites(rows)) =
            control::call(&file.state_directory, &Request::ListSites { month })?
        {
            return Ok((rows, Outcome::Applied));
        }
        let (fleet, _) = Self::read(file)?;
        fleet.get_store_error().map_or(Ok(()), |error| Err(anyhow::Error::msg(error)))?;
        Ok((fleet.list_sites(month)?, Outcome::NotRunning))
    }

    /// The names in `peers` and `[[tunnel.site]]` that no site has, once there are sites. It blocks.
    pub fn list_unknown_names(&self, config: &Config) -> Vec<String> {
        let mut unknown = Vec::new();
        for registry in self.get_registries() {
            let (tunnel, rows) = (registry.get_tunnel(), registry.list_sites());
            let peers = config.ports.iter().filter_map(|port| match &port.entry {
                Entry::Tunnel { tunnel: name, peers } if *name == tunnel.name => peers.as_ref(),
                _ => None,
            });
            let names = peers.flatten().chain(tunnel.fleet.list_site_names());
            unknown.extend(
                names.filter(|name| !rows.is_empty() && rows.iter().all(|row| row.name != **name)).cloned(),
            );
        }
        unknown.sort();
        unknown.dedup();
        unknown
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Loads the state of `file`'s tunnels, and adds what hubs supply for the managed ones. It blocks.
    pub fn prepare_config(&self, file: &Config) -> Result<Config, config::Error> {
        let mut agents = Vec::new();
        for tunnel in &file.tunnels {
            if let Member::Site(agent) = self.get_member(tunnel, file) {
                agents.push((&**tunnel, agent));
            }
        }
        self.synchronize();
        overlay::apply_hub_settings(file, &agents)
    }

    /// `config` is in use from now on.
    pub fn reconfigure(&self, config: &Config) {
        let mut registries = Vec::new();
        for tunnel in &config.tunnels {
            match self.get_member(tunnel, config) {
                Member::Hub(registry) => {
                    registry.reconfigure(tunnel, config);
                    registries.push(registry);
                }
                Member::Site(agent) => agent.reconfigure(tunnel, config),
            }
        }
        *lock(&self.active_registries) = registries;
    }

    /// Adds it if it is new. `tunnel` is one of `config`'s.
    pub fn get_member(&self, tunnel: &Arc<Tunnel>, config: &Config) -> Member {
        self.find_member(tunnel).unwrap_or_else(|| {
            let key = tunnel.name.to_lowercase();
            if tunnel.listen().is_some() {
                let registry = Registry::new(key.clone(), tunnel, config, self.signals.clone());
                Member::Hub(lock(&self.registries).entry(key).or_insert(registry.into()).clone())
            } else {
                let agent = Agent::new(key.clone(), self.signals.clone());
                Member::Site(lock(&self.agents).entry(key).or_insert(agent.into()).clone())
            }
        })
    }

    pub fn find_member(&self, tunnel: &Tunnel) -> Option<Member> {
        let key = tunnel.name.to_lowercase();
        match tunnel.listen() {
            Some(_) => lock(&self.registries).get(&key).cloned().map(Member::Hub),
            None => lock(&self.agents).get(&key).cloned().map(Member::Site),
        }
    }

    pub fn get_registries(&self) -> Vec<Arc<Registry>> {
        lock(&self.active_registries).clone()
    }

    /// Starts a new billing month for sites that are idle. Call it every few seconds.
    pub fn update_accounts(&self) {
        let (registries, agents) = self.list_members();
        let of_sites =
            registries.iter().flat_map(|registry| registry.get_sites()).map(|site| site.account.clone());
        for account in of_sites
            .chain(agents.iter().map(|agent| agent.account.clone()))
            .filter(|account| account.has_quota())
        {
            account.update();
        }
    }

    fn list_members(&self) -> (Vec<Arc<Registry>>, Vec<Arc<Agent>>) {
        (lock(&self.registries).values().cloned().collect(), lock(&self.agents).values().cloned().collect())
    }
}
