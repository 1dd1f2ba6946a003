//! `/metrics`

use super::Sources;
use crate::connection::Reason;
use crate::fleet::{Fleet, Member, QuotaLevel, SiteState};
use crate::metrics::{Counter, Listed, Status};
use crate::protocol::Side;

/// The two differ only in a counter's family name, but each one's checker rejects the other's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenMetrics,
    Prometheus,
}

impl Dialect {
    pub fn accepted(accept: Option<&str>) -> Self {
        if accept.is_some_and(|accept| accept.contains("application/openmetrics-text")) {
            Self::OpenMetrics
        } else {
            Self::Prometheus
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

pub(super) fn render(Sources { status, fleet }: &Sources, dialect: Dialect) -> String {
    let mut bytes = Family::new("bytes_total", "Bytes on a leg, inside TLS.");
    let mut wire =
        Family::new("wire_bytes_total", "IP bytes in both directions, with headers and handshakes.");
    let mut messages = Family::new("messages_total", "Messages of a framed protocol passed on.");
    let mut cpu = Family::new("codec_cpu_seconds_total", "Time spent decoding, framing and encoding.");
    let mut open = Family::new("connections_open", "Connections open now.");
    let mut closed = Family::new("connections_closed_total", "Connections closed, by reason.");
    let mut expiry = Family::new(
        "certificate_expiry_seconds",
        "Time until the first of the port's own certificates expires.",
    );
    let mut reloads = Family::new("reloads_total", "Reloads of the config file.");
    for Listed { config, stats, .. } in status.ports.load().iter() {
        let port = ("port", config.name.as_str());
        for source in Side::BOTH {
            let (direction, counters) = (("direction", source.direction()), stats.from(source));
            bytes.count(&[port, direction, ("leg", source.name())], &counters.bytes_in);
            bytes.count(&[port, direction, ("leg", source.other().name())], &counters.bytes_out);
            messages.count(&[port, direction], &counters.messages);
            cpu.add(&[port, direction], counters.codec_seconds());
        }
        for leg in Side::BOTH.into_iter().filter(|leg| config.tunnel(*leg).is_none()) {
            if let Some(byte_count) = stats.wire(leg).read_if_available() {
                wire.add(&[port, ("leg", leg.name())], byte_count);
            }
        }
        open.count(&[port], &stats.open);
        Reason::ALL
            .into_iter()
            .for_each(|reason| closed.count(&[port, ("reason", reason.name())], stats.closed(reason)));
        if let Some(seconds) = super::status::seconds_to_expiry(config) {
            expiry.add(&[port], seconds);
        }
    }
    let mut carried =
        Family::new("tunnel_bytes_total", "Bytes of a tunnel's streams, and on its links inside TLS.");
    let mut sites = Family::new("tunnels", "Tunnels that exist now, by whether their link is up.");
    let mut streams = Family::new("tunnel_streams_open", "Streams open now.");
    let mut events =
        Family::new("tunnel_events_total", "Links resumed, tunnels failed, and links or streams refused.");
    for Listed { config, stats, .. } in status.tunnels.load().iter() {
        let (tunnel, now) = (("tunnel", config.name.as_str()), stats.sites());
        if let Some(byte_count) = stats.wire.read_if_available() {
            wire.add(&[tunnel], byte_count);
        }
        for (direction, traffic) in [("sent", &stats.sent), ("received", &stats.received)] {
            carried.count(&[tunnel, ("direction", direction), ("form", "plain")], &traffic.plain_bytes);
            carried.count(&[tunnel, ("direction", direction), ("form", "link")], &traffic.link_bytes);
        }
        for (state, is_up) in [("up", true), ("down", false)] {
            sites.add(&[tunnel, ("state", state)], now.iter().filter(|site| site.is_up() == is_up).count());
        }
        streams.add(&[tunnel], now.iter().map(|site| site.streams()).sum::<usize>());
        for (event, counter) in
            [("resumed", &stats.resumed), ("failed", &stats.failed), ("refused", &stats.refused)]
        {
            events.count(&[tunnel, ("event", event)], counter);
        }
        if let Some(seconds) = config.tls_dates().expires().and_then(super::status::seconds_until) {
            expiry.add(&[tunnel], seconds);
        }
    }
    reloads.count(&[("result", "ok")], &status.reloads_ok);
    reloads.count(&[("result", "failed")], &status.reloads_failed);
    [wire, bytes, messages, cpu, open, closed, carried, sites, streams, events, expiry, reloads]
        .into_iter()
        .chain(create_site_families(status, fleet))
        .map(|family| family.render(dialect))
        .collect::<String>()
        + "# EOF\n"
}

/// A site's own samples have no `site` label.
fn create_site_families(status: &Status, fleet: &Fleet) -> [Family; 4] {
    let mut wire =
        Family::new("site_wire_bytes_total", "A site's IP bytes. It starts again with each billing month.");
    let mut quota = Family::new("site_quota_bytes", "A site's quota for a billing month.");
    let mut warning = Family::new("site_quota_warning", "1 if a site has used 80% of its quota.");
    let mut states = Family::new("sites", "The sites of a hub, by state.");
    let mut add_site = |labels: &[(&str, &str)], wire_bytes: u64, limit: Option<u64>, has_warning: bool| {
        wire.add(labels, wire_bytes);
        if let Some(limit) = limit {
            quota.add(labels, limit);
            warning.add(labels, u8::from(has_warning));
        }
    };
    for Listed { config, .. } in status.tunnels.load().iter() {
        let tunnel = ("tunnel", config.name.as_str());
        match fleet.find_member(config) {
            Some(Member::Hub(registry)) => {
                let rows = registry.list_sites();
                rows.iter().for_each(|row| {
                    add_site(&[tunnel, ("site", &row.name)], row.wire_bytes, row.quota, row.quota_warning)
                });
                for state in SiteState::ALL {
                    states.add(
                        &[tunnel, ("state", state.name())],
                        rows.iter().filter(|row| row.state == state).count(),
                    );
                }
            }
            Some(Member::Site(agent)) => {
                let usage = agent.account.update();
                add_site(&[tunnel], usage.traffic.wire_bytes, usage.quota, usage.level != QuotaLevel::Normal);
            }
            None => {}
        }
    }
    [wire, quota, warning, states]
}

struct Family {
    name: &'static str,
    help: &'static str,
    samples: String,
}

impl Family {
    fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, samples: String::new() }
    }

    fn count(&mut self, labels: &[(&str, &str)], counter: &Counter) {
        self.add(labels, counter.get());
    }

    fn add(&mut self, labels: &[(&str, &str)], value: impl std::fmt::Display) {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        self.samples += &format!("zipwire_{}{{{}}} {value}\n", self.name, labels.join(","));
    }

    fn render(self, dialect: Dialect) -> String {
        let (family, kind) = match self.name.strip_suffix("_total") {
            Some(stem) => (if dialect == Dialect::OpenMetrics { stem } else { self.name }, "counter"),
            None => (self.name, "gauge"),
        };
        format!("# HELP zipwire_{family} {}\n# TYPE zipwire_{family} {kind}\n{}", self.help, self.samples)
    }
}
