//! Keeping a [`Fleet`] and its database in step. No failure here stops traffic: what can't be saved stays
//! in memory, and is saved once that works again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::ToSpan;
use jiff::civil::Date;
use tracing::{info, warn};

use super::account::{Account, DailyTraffic, add_days, sum_days};
use super::calendar::{BillingMonth, get_today};
use super::store::{Store, StoreError};
use super::{Agent, Fleet, Registry, SiteRow};
use crate::metrics::lock;

/// The `site` of a site's own rows of usage.
const OWN_SITE: &str = "";

/// Every billing month that includes today lies within this many days of it.
const MAX_MONTH_DAYS: i64 = 31;

const CHART_DAYS: i64 = 13 * MAX_MONTH_DAYS;

/// One tunnel's accounts, each with its site's name.
type TunnelAccounts<'a> = (&'a str, Vec<(String, Arc<Account>)>);

impl Fleet {
    /// Saves what has changed, and reads what another process has saved. It blocks.
    pub fn synchronize(&self) {
        let (_guard, (registries, agents)) = (lock(&self.store_lock), self.list_members());
        if registries.is_empty() && agents.is_empty() {
            return;
        }
        let mut result = self.try_synchronize(&registries, &agents);
        if let Err(error) = &result
            && error.is_damage()
            && !self.is_read_only
            && Store::set_aside(&self.directory).is_ok()
        {
            warn!(directory = ?self.directory, cause = error.to_string(), "the state database is damaged, and is kept as state.db.damaged");
            result = self.try_synchronize(&registries, &agents);
        }
        let error = result.err().map(|error| format!("cannot use {:?}: {error}", self.directory));
        match (std::mem::replace(&mut *lock(&self.store_error), error.clone()), error) {
            (None, Some(cause)) => {
                warn!(cause, "usage, the list of sites and a hub's settings are not kept across a restart")
            }
            (Some(_), None) => info!("the state directory is in use again"),
            _ => {}
        }
    }

    /// Why the last [`Self::synchronize`] failed.
    pub fn get_store_error(&self) -> Option<String> {
        lock(&self.store_error).clone()
    }

    /// The sites of every tunnel that listens, with the bytes of `month` or of the current one. It blocks.
    pub fn list_sites(&self, month: Option<BillingMonth>) -> Result<Vec<SiteRow>, StoreError> {
        let mut all_rows = Vec::new();
        for registry in self.get_registries() {
            let mut rows = registry.list_sites();
            if let Some(month) = month {
                let days = month.get_days(registry.get_tunnel().fleet.quota_reset_day);
                let usage = self.read_usage(&registry, None, days.clone())?;
                for row in &mut rows {
                    let traffic =
                        usage.get(&row.name).map(|usage| sum_days(usage, days.clone())).unwrap_or_default();
                    (row.month, row.wire_bytes, row.baseline_bytes) =
                        (month.to_string(), traffic.wire_bytes, traffic.baseline_bytes.max(0) as u64);
                }
            }
            all_rows.extend(rows);
        }
        Ok(all_rows)
    }

    /// The last 13 months of one site, or `None` if there is no such site. It blocks.
    pub fn read_daily_traffic(&self, tunnel: &str, site: &str) -> Result<Option<DailyTraffic>, StoreError> {
        let registry =
            self.get_registries().into_iter().find(|registry| registry.key == tunnel.to_lowercase());
        let Some(registry) = registry.filter(|registry| registry.find_site(site).is_some()) else {
            return Ok(None);
        };
        Ok(self.read_usage(&registry, Some(site), get_days_around_today(CHART_DAYS))?.remove(site))
    }

    /// By site, with all that is not yet saved.
    fn read_usage(
        &self,
        registry: &Registry,
        site: Option<&str>,
        days: Range<Date>,
    ) -> Result<HashMap<String, DailyTraffic>, StoreError> {
        let _guard = lock(&self.store_lock);
        let mut usage = match Store::open_read_only(&self.directory)? {
            Some(store) => store.read_usage(&registry.key, site, days)?,
            None => HashMap::new(),
        };
        for each in registry.get_sites().iter().filter(|each| site.is_none_or(|name| name == each.name)) {
            add_days(usage.entry(each.name.clone()).or_default(), each.account.get_unsaved());
        }
        Ok(usage)
    }

    fn try_synchronize(&self, registries: &[Arc<Registry>], agents: &[Arc<Agent>]) -> Result<(), StoreError> {
        let store = match self.is_read_only {
            true => Store::open_read_only(&self.directory)?,
            false => Some(Store::open(&self.directory)?),
        };
        let Some(store) = store else { return Ok(()) };
        agents.iter().try_for_each(|agent| agent.load(&store))?;
        let mut changed_sites = Vec::new();
        for registry in registries {
            changed_sites.push((&registry.key, registry.merge_stored(&store.read_sites(&registry.key)?)));
        }
        let accounts = list_accounts(registries, agents);
        let each_account = || {
            accounts
                .iter()
                .flat_map(|(tunnel, sites)| sites.iter().map(move |(site, account)| (tunnel, site, account)))
        };
        if store.is_new {
            each_account().for_each(|(.., account)| account.mark_all_unsaved());
        }
        let unsaved = Vec::from_iter(each_account().map(|(.., account)| account.get_unsaved()));
        let mut revisions = Vec::new();
        let write_all = |store: &Store| {
            for (tunnel, sites) in &changed_sites {
                sites.iter().try_for_each(|(name, site)| store.write_site(tunnel, name, site))?;
            }
            revisions = agents.iter().map(|agent| agent.save(store)).collect::<Result<_, _>>()?;
            each_account()
                .zip(&unsaved)
                .try_for_each(|((tunnel, site, _), days)| store.add_usage(tunnel, site, days))
        };
        let write_result = if self.is_read_only { Ok(()) } else { store.write(write_all) };
        if write_result.is_ok() {
            agents.iter().zip(revisions).for_each(|(agent, revision)| agent.mark_saved(revision));
            each_account().zip(&unsaved).for_each(|((.., account), days)| account.mark_saved(days));
        }
        for (tunnel, sites) in &accounts {
            let mut usage = store.read_usage(tunnel, None, get_days_around_today(MAX_MONTH_DAYS))?;
            sites
                .iter()
                .for_each(|(site, account)| account.replace_saved(usage.remove(site).unwrap_or_default()));
        }
        write_result
    }
}

fn list_accounts<'a>(registries: &'a [Arc<Registry>], agents: &'a [Arc<Agent>]) -> Vec<TunnelAccounts<'a>> {
    let of_hubs = registries.iter().map(|registry| {
        (
            &*registry.key,
            registry.get_sites().iter().map(|site| (site.name.clone(), site.account.clone())).collect(),
        )
    });
    of_hubs
        .chain(agents.iter().map(|agent| (&*agent.key, vec![(OWN_SITE.into(), agent.account.clone())])))
        .collect()
}

fn get_days_around_today(day_count: i64) -> Range<Date> {
    let today = get_today();
    today.saturating_sub(day_count.days())..today.saturating_add(MAX_MONTH_DAYS.days())
}
