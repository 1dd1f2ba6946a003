//! A site's side of the fleet, for one `[[tunnel]]` that dials: the hub's last settings, and its dictionary.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use super::Signals;
use super::account::{Account, QuotaLevel};
use super::messages::{Limits, ManagedSettings, ManagementError, Report, Settings};
use super::store::{Store, StoreError, StoredSettings};
use crate::codec::{Codec, Dictionary, DictionaryError, Medium, Package};
use crate::config::{Config, Tunnel};
use crate::metrics::lock;
use crate::protocol::Side;

/// A transfer is saved at each multiple of this, so that a crash repeats little of it.
const SAVE_INTERVAL_LEN: usize = 128 << 10;

/// A resumed transfer can be damaged by a hub that compresses differently, so it gets one fresh attempt.
const MAX_TRANSFER_ATTEMPTS: usize = 2;

pub struct Agent {
    pub account: Arc<Account>,
    /// The tunnel's name, in lower case.
    pub(super) key: String,
    state: Mutex<State>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct State {
    stored: Option<StoredSettings>,
    /// `stored`, parsed.
    settings: Settings,
    /// The tunnel is managed, and its file names no dictionary.
    takes_dictionary: bool,
    dictionary: Option<(Package, Arc<Dictionary>)>,
    /// The part of the next dictionary that has arrived.
    transfer: Option<Package>,
    /// The id of the last dictionary that could not be used, why, and how often.
    failure: Option<(String, String, usize)>,
    config_faults: Vec<String>,
    pending_faults: Vec<String>,
    bind_faults: Vec<String>,
    is_loaded: bool,
    /// A config has been made from it.
    is_in_use: bool,
    /// They count changes to what the database should have.
    revision: u64,
    saved_revision: u64,
}

/// What a managed tunnel's ports and settings are made from.
pub(super) struct Snapshot {
    /// `None` until the hub has sent any.
    pub(super) settings: Option<ManagedSettings>,
    pub(super) dictionary: Option<Arc<Dictionary>>,
    pub(super) port_numbers: BTreeMap<String, u16>,
}

impl Agent {
    pub(super) fn new(key: String, signals: Arc<Signals>) -> Self {
        Self {
            account: Account::new(&key, None, signals.clone()).into(),
            key,
            state: Mutex::default(),
            signals,
        }
    }

    pub fn get_settings_checksum(&self) -> Option<u32> {
        lock(&self.state).stored.as_ref().map(|stored| Settings::compute_checksum(&stored.text))
    }

    /// `text` is the JSON of [`Settings`].
    pub fn apply_settings(&self, text: &str) -> Result<(), ManagementError> {
        let (settings, mut state) = (Settings::parse(text)?, lock(&self.state));
        state.stored.get_or_insert_default().text = text.into();
        let deployed_id = settings.managed.as_ref().and_then(|managed| managed.dictionary.as_ref());
        state.dictionary.take_if(|_| deployed_id.is_none());
        state.transfer.take_if(|package| Some(&package.id) != deployed_id);
        state.revision += 1;
        let has_new_config = state.settings.managed != settings.managed;
        self.account.set_limits(settings.limits.clone());
        state.settings = settings;
        if has_new_config { &self.signals.config_changed } else { &self.signals.save_requested }.notify_one();
        Ok(())
    }

    /// A hub of release 0.2 has no limits, and could not lift those of a later one.
    pub fn clear_limits(&self) {
        let settings = lock(&self.state).settings.clone();
        if settings.limits != Limits::default() {
            let _ = self.apply_settings(Settings { limits: Limits::default(), ..settings }.to_json().get());
        }
    }

    pub fn create_report(&self) -> Report {
        let (is_over_quota, state) = (self.account.update().level == QuotaLevel::Exceeded, lock(&self.state));
        let failure = state.failure.iter().filter(|(id, ..)| state.get_deployed_id() == Some(id));
        let dictionary_faults = failure.map(|(_, cause, _)| format!("the deployed dictionary {cause}"));
        let port_faults = state.config_faults.iter().chain(&state.bind_faults).cloned();
        Report { faults: port_faults.chain(dictionary_faults).collect(), is_over_quota }.sanitize()
    }

    /// The id of the dictionary to ask for, and the offset from which, unless none is needed now.
    pub fn get_transfer_request(&self) -> Option<(String, usize)> {
        let (is_over_quota, state) = (self.account.update().is_over_quota, lock(&self.state));
        let id = state.get_deployed_id().filter(|_| state.takes_dictionary && !is_over_quota)?;
        let is_present = state.dictionary.as_ref().is_some_and(|(package, _)| package.id == *id);
        let has_failed = state
            .failure
            .as_ref()
            .is_some_and(|(failed, _, count)| failed == id && *count >= MAX_TRANSFER_ATTEMPTS);
        (!is_present && !has_failed)
            .then(|| (id.clone(), state.transfer.as_ref().map_or(0, |package| package.bytes.len())))
    }

    /// Fails unless `bytes` continue the transfer that [`Self::get_transfer_request`] asks for.
    pub fn extend_transfer(&self, id: &str, offset: usize, bytes: &[u8]) -> Result<(), ManagementError> {
        if self.get_transfer_request() != Some((id.into(), offset)) {
            return Err(ManagementError::NotDeployed);
        }
        let mut state = lock(&self.state);
        if offset + bytes.len() > Package::MAX_LEN {
            state.record_failure(id, &DictionaryError::TooLarge);
            return Err(ManagementError::DictionaryTooLarge);
        }
        state
            .transfer
            .get_or_insert_with(|| Package { id: id.into(), bytes: Vec::new() })
            .bytes
            .extend(bytes);
        state.revision += 1;
        if offset / SAVE_INTERVAL_LEN != (offset + bytes.len()) / SAVE_INTERVAL_LEN {
            self.signals.save_requested.notify_one();
        }
        Ok(())
    }

    /// The hub has sent the end of the package. It takes some milliseconds.
    pub fn finish_transfer(&self, id: &str) {
        let mut state = lock(&self.state);
        let package = state.transfer.take().unwrap_or_else(|| Package { id: id.into(), bytes: Vec::new() });
        state.revision += 1;
        match unpack_dictionary(&package) {
            Ok(dictionary) => {
                info!(tunnel = self.key, bytes = package.bytes.len(), "received the hub's dictionary");
                (state.dictionary, state.failure) = (Some((package, dictionary)), None);
                self.signals.config_changed.notify_one();
            }
            Err(error) => {
                warn!(tunnel = self.key, "the hub's dictionary {error}");
                state.record_failure(id, &error);
            }
        }
        self.account.notify();
    }

    /// `config` is in use from now on, and `tunnel` is this agent's in it.
    pub(super) fn reconfigure(&self, tunnel: &Tunnel, config: &Config) {
        let ports = config
            .ports
            .iter()
            .filter(|port| port.is_managed && port.tunnel(Side::Broker) == Some(&tunnel.name));
        let port_numbers =
            ports.filter_map(|port| Some((port.get_service_name()?.into(), port.listen()?.port()))).collect();
        let state = &mut *lock(&self.state);
        state.takes_dictionary = tunnel.managed.as_ref().is_some_and(|managed| !managed.has_own_dictionary);
        if let Some(stored) = state.stored.as_mut().filter(|stored| stored.port_numbers != port_numbers) {
            (stored.port_numbers, state.revision) = (port_numbers, state.revision + 1);
        }
        self.signals.save_requested.notify_one();
        self.replace_faults(&mut state.config_faults, state.pending_faults.clone());
    }

    pub(super) fn get_snapshot(&self) -> Snapshot {
        let mut state = lock(&self.state);
        state.is_in_use = true;
        Snapshot {
            settings: state.settings.managed.clone(),
            dictionary: state.dictionary.as_ref().map(|(_, dictionary)| dictionary.clone()),
            port_numbers: state.stored.as_ref().map(|stored| stored.port_numbers.clone()).unwrap_or_default(),
        }
    }

    /// The services that a config, which is not yet in use, could not give a port.
    pub(super) fn set_pending_faults(&self, faults: Vec<String>) {
        lock(&self.state).pending_faults = faults;
    }

    /// The managed ports that could not be bound.
    pub fn set_bind_faults(&self, faults: Vec<String>) {
        self.replace_faults(&mut lock(&self.state).bind_faults, faults);
    }

    fn replace_faults(&self, current: &mut Vec<String>, faults: Vec<String>) {
        for cause in faults.iter().filter(|fault| !current.contains(fault)) {
            warn!(tunnel = self.key, cause, "a service of the hub has no port here");
        }
        *current = faults;
        self.account.notify();
    }

    /// Only the first call reads, and not if the hub has sent settings already.
    pub(super) fn load(&self, store: &Store) -> Result<(), StoreError> {
        let mut state = lock(&self.state);
        if store.is_new {
            state.saved_revision = 0;
        }
        if !state.is_loaded && state.stored.is_none() {
            let package = store.read_package(&self.key, true)?;
            state.dictionary = package
                .and_then(|package| unpack_dictionary(&package).ok().map(|dictionary| (package, dictionary)));
            state.transfer = store.read_package(&self.key, false)?;
            if let Some(stored) = store.read_settings(&self.key)?
                && let Ok(settings) = Settings::parse(&stored.text)
            {
                self.account.set_limits(settings.limits.clone());
                if state.is_in_use {
                    self.signals.config_changed.notify_one();
                }
                (state.stored, state.settings, state.revision, state.saved_revision) =
                    (Some(stored), settings, 1, 1);
            }
        }
        state.is_loaded = true;
        Ok(())
    }

    /// Returns the revision that it wrote, for [`Self::mark_saved`].
    pub(super) fn save(&self, store: &Store) -> Result<u64, StoreError> {
        let state = lock(&self.state);
        let revision = state.revision;
        if let Some(stored) = state.stored.clone().filter(|_| revision != state.saved_revision) {
            let (complete, partial) =
                (state.dictionary.as_ref().map(|(package, _)| package.clone()), state.transfer.clone());
            // A relay thread must not wait for the disk.
            drop(state);
            store.write_settings(&self.key, &stored)?;
            store.write_package(&self.key, true, complete.as_ref())?;
            store.write_package(&self.key, false, partial.as_ref())?;
        }
        Ok(revision)
    }

    pub(super) fn mark_saved(&self, revision: u64) {
        lock(&self.state).saved_revision = revision;
    }
}

impl State {
    fn get_deployed_id(&self) -> Option<&String> {
        self.settings.managed.as_ref()?.dictionary.as_ref()
    }

    fn record_failure(&mut self, id: &str, error: &DictionaryError) {
        let earlier_count =
            self.failure.take().filter(|(failed, ..)| failed == id).map_or(0, |(.., count)| count);
        (self.failure, self.transfer) = (Some((id.into(), error.to_string(), earlier_count + 1)), None);
    }
}

fn unpack_dictionary(package: &Package) -> Result<Arc<Dictionary>, DictionaryError> {
    Dictionary::new(&package.unpack()?, Codec::Zstd.default_level(Medium::Link)).map(Arc::new)
}
