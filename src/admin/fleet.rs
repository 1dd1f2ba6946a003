//! The fleet's parts of `/status.json`, and `/usage.json`.

use serde_json::{Value, json};

use crate::fleet::{Agent, BillingMonth, Fleet, Registry, SiteRow, SiteState, StoreError, get_today};

/// How long a site that has gone is listed under `absent`, in seconds.
const MAX_ABSENCE: i64 = 24 * 3600;

pub fn render_sites(registry: &Registry, rows: &[SiteRow]) -> Value {
    let reset_day = registry.get_tunnel().fleet.quota_reset_day;
    let month = BillingMonth::containing(get_today(), reset_day);
    json!({ "month": month.to_string(), "start": month.get_days(reset_day).start.to_string(), "sites": rows })
}

pub fn render_absent_sites(rows: &[SiteRow]) -> Value {
    let is_absent =
        |row: &&SiteRow| row.state == SiteState::Down && row.last_seen_age_seconds < Some(MAX_ABSENCE);
    rows.iter()
        .filter(is_absent)
        .map(|row| json!({ "peer": row.name, "age_seconds": row.last_seen_age_seconds }))
        .collect()
}

pub fn render_own_usage(agent: &Agent) -> Value {
    let usage = agent.account.update();
    json!({
        "month": usage.month.to_string(),
        "wire_bytes": usage.traffic.wire_bytes,
        "quota": usage.quota,
        "is_over_quota": usage.is_over_quota,
    })
}

/// `None` unless `query` names a tunnel and one of its sites.
pub fn render_usage(fleet: &Fleet, query: &str) -> Result<Option<Value>, StoreError> {
    let get_parameter = |name: &str| {
        form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
    };
    let Some((tunnel, site)) = get_parameter("tunnel").zip(get_parameter("site")) else { return Ok(None) };
    Ok(fleet.read_daily_traffic(&tunnel, &site.to_lowercase())?.map(|days| {
        let days = days.iter().map(|(day, traffic)| {
            json!({ "day": day.to_string(), "wire_bytes": traffic.wire_bytes, "baseline_bytes": traffic.baseline_bytes.max(0) })
        });
        json!({ "days": days.collect::<Value>() })
    }))
}
