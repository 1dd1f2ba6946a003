// What the page says about a status, as text and a tone: "good", "warn", "bad" or none.
import { listFleetProblems } from "./fleet.js";
import { DAY, ago, bytes, counted, date, figure, formatDuration, formatRoundTrip, formatUsage, isNearQuota, saving, sum } from "./format.js";

const RECENT = 60;
/** Only a client can show that a broker beyond a tunnel is back, so after this many seconds its state is unknown. */
const REMOTE_FAULT_MAX_AGE = 300;
const EXPIRY_WARNING = 14 * DAY;
const ACCOUNTING_NOTES = {
  complete: "",
  without_retransmissions: " Retransmitted data is not counted, since that needs Linux 4.19.",
  unavailable: " This kernel does not count IP bytes, which needs Linux 4.2.",
};

function comparison(counts) {
  if (!counts) return [figure("Saved", "unavailable")];
  return [saving(counts), figure("Without zipwire", bytes(counts.baseline)), figure("With zipwire", bytes(counts.carried))];
}

function expiry(seconds, status) {
  if (seconds === null) return figure("Certificate", status.clock_error ? "unknown" : "none");
  if (seconds < 0) return figure("Certificate", "expired", "bad");
  return figure("Certificate", `${formatDuration(seconds)} left`, seconds < EXPIRY_WARNING ? "warn" : "");
}

function fault({ reason, leg, at_other_end, peer, cause, age_seconds, count, current }) {
  const place = [leg && `${leg} side`, at_other_end && "at the other end"].filter(Boolean);
  const isUnconfirmed = current && at_other_end && age_seconds >= REMOTE_FAULT_MAX_AGE;
  const prefix = isUnconfirmed ? "failed at the last attempt, " : current ? "still failing, last seen " : "";
  return {
    key: `${reason} ${leg}`,
    title: [reason.replace("_", " "), ...place].join(", "),
    note: `${prefix}${ago(age_seconds)}, ${counted(count, "time")}${peer ? `, peer ${peer}` : ""}`,
    detail: cause,
    tone: current && !isUnconfirmed ? "bad" : current || age_seconds < RECENT ? "warn" : "",
  };
}

function common(item, kind, status) {
  return {
    key: `${kind} ${item.name}`,
    name: item.name,
    removed: item.removed ? "No longer in the config, and shown while it has connections. " : "",
    since: `Totals since ${date(item.since)}.${ACCOUNTING_NOTES[status.byte_accounting]}`,
    expiry: expiry(item.certificate_expiry_seconds, status),
    faults: item.faults.map(fault),
    fleet: null,
    sites: [],
    extraProblems: [],
  };
}

function describe(leg) {
  if (leg.tunnel) return "";
  const codec = leg.level === null ? "uncompressed" : `${leg.compression} ${leg.level}, history ${leg.history}`;
  return ` (${leg.tls ? "TLS, " : ""}${leg.shrunk && leg.level === null ? "compressed by the protocol" : codec})`;
}

function basis({ client, broker }) {
  const tunnel = client.tunnel ?? broker.tunnel;
  if (tunnel) return `Its saving is counted under the tunnel "${tunnel}".`;
  if (client.shrunk && broker.shrunk) return "Both legs are compressed, so neither shows what the traffic would take without.";
  if (!client.shrunk && !broker.shrunk) return "Neither leg is compressed.";
  const [link, plain] = client.shrunk ? ["client", "broker"] : ["broker", "client"];
  const tls = { client, broker }[plain].tls ? "with" : "without";
  return `IP bytes on the ${link} leg, compared with the same traffic uncompressed and ${tls} TLS on the ${plain} leg. What was rejected is left out.`;
}

function port(port, status) {
  const card = common(port, "port", status);
  const { client, broker, saving: counts } = port;
  const isCompared = counts?.baseline > 0 || (client.shrunk !== broker.shrunk && !client.tunnel && !broker.tunnel);
  const isPoor = counts?.baseline > 10000 && counts.carried > 0.9 * counts.baseline;
  const closed = Object.entries(port.connections_closed).filter(([, count]) => count > 0);
  return {
    ...card,
    route: `${port.entry}${describe(client)} → ${port.route}${describe(broker)}, protocol ${port.protocol}`,
    counts: isCompared ? counts : null,
    figures: [
      ...(isCompared ? comparison(counts) : []),
      figure("Connections", String(port.connections_open)),
      figure("All on client leg", bytes(client.wire_bytes)),
      figure("All on broker leg", bytes(broker.wire_bytes)),
      figure("Codec CPU", `${(port.to_broker.codec_cpu_seconds + port.to_client.codec_cpu_seconds).toFixed(2)} s`),
      card.expiry,
    ],
    basis: `${basis(port)} ${card.since}`,
    hint: isPoor ? "This traffic gains little here. Give a sample of it to `zipwire advise`." : "",
    closed: closed.length ? `Closed: ${closed.map((pair) => pair.join(" ")).join(", ")}` : "",
  };
}

function site({ peer, up, round_trip_seconds: time, streams, terms }) {
  const roundTrip = up && time !== null ? `, round trip ${formatRoundTrip(time)}` : "";
  return {
    key: peer,
    title: peer,
    note: `${up ? "up" : "down"}${roundTrip}, ${counted(streams, "stream")}`,
    detail: up ? terms : "Its link is lost, and its streams wait for it to resume.",
    tone: up ? "good" : "bad",
  };
}

function describeListener({ listen, fleet }) {
  const sites = fleet?.sites.filter((site) => site.state !== "revoked") ?? [];
  return {
    route: `A tunnel that listens on ${listen}`,
    fleet,
    figures: [
      figure("Sites up", `${sites.filter((site) => site.state === "up").length} of ${sites.length}`),
      figure("Streams", String(sum(sites, (site) => site.streams))),
    ],
    extraProblems: listFleetProblems(sites),
  };
}

function describeDialler({ sites, faults, usage, removed }) {
  const isUp = sites.some((site) => site.up);
  const figures = [figure("Link", isUp ? "up" : "down", isUp ? "good" : "bad"), figure("Streams", String(sum(sites, (site) => site.streams)))];
  const extraProblems = [];
  const hasCause = sites.length > 0 || faults.some(({ reason, current }) => current && reason === "connect");
  if (!isUp && !removed && !hasCause) extraProblems.push({ key: "down", title: "down", note: "dialling", detail: "", tone: "bad" });
  if (usage) {
    const [title, tone] = usage.is_over_quota ? ["over quota", "bad"] : isNearQuota(usage) ? ["near its quota", "warn"] : [];
    figures.push(figure("This month", formatUsage(usage), tone));
    if (tone) extraProblems.push({ key: "quota", title, note: `${formatUsage(usage)} in ${usage.month}`, detail: "", tone });
  }
  const rows = sites.toSorted((a, b) => a.up - b.up).map(site);
  return { route: "A tunnel that this end dials", sites: rows, figures, extraProblems };
}

function tunnel(tunnel, status) {
  const card = common(tunnel, "tunnel", status);
  const end = tunnel.listen ? describeListener(tunnel) : describeDialler(tunnel);
  return {
    ...card,
    ...end,
    counts: tunnel.saving,
    figures: [...comparison(tunnel.saving), ...end.figures, figure("All on the link", bytes(tunnel.wire_bytes)), card.expiry],
    basis: `IP bytes on the link, compared with those of its connections outside the tunnel, at this end. ${card.since}`,
    hint: "",
    closed: "",
  };
}

function problems(card) {
  const { expiry, faults, sites, extraProblems } = card;
  const rows = [...faults, ...sites, ...extraProblems].filter((row) => row.tone === "bad" || row.tone === "warn");
  if (expiry.tone) rows.push({ key: "expiry", title: "certificate", note: expiry.text, detail: "", tone: expiry.tone });
  return rows.map((row) => ({ ...row, key: `${card.key} ${row.key}`, title: `${card.name}: ${row.title}` }));
}

export function report(status) {
  const cards = [...status.tunnels.map((item) => tunnel(item, status)), ...status.ports.map((item) => port(item, status))];
  const { last } = status.reloads;
  const rows = cards.flatMap(problems);
  if (last?.error) {
    const note = `${ago(last.age_seconds)}; the old config is still in use`;
    rows.unshift({ key: "reload", title: "The last reload failed", note, detail: last.error, tone: "bad" });
  }
  if (status.clock_error) {
    rows.unshift({ key: "clock", title: "The clock is not set", note: "", detail: status.clock_error, tone: "bad" });
  }
  if (status.state_error) {
    rows.unshift({ key: "state", title: "Usage is not being saved", note: "", detail: status.state_error, tone: "warn" });
  }
  const [bad, warn] = ["bad", "warn"].map((tone) => rows.filter((row) => row.tone === tone));
  const countProblems = (rows) => sum(rows, (row) => row.count ?? 1);
  const state = [
    status.draining && "Draining",
    bad.length && `${countProblems(bad)} failing now`,
    warn.length && counted(countProblems(warn), "warning"),
  ].filter(Boolean);
  const compared = cards.flatMap((card) => card.counts ?? []);
  const total = saving({ baseline: sum(compared, (each) => each.baseline), carried: sum(compared, (each) => each.carried) });
  return {
    state: { text: state.join(", ") || "Nothing is failing", tone: bad.length ? "bad" : state.length ? "warn" : "good" },
    total: { text: total.text !== "–" ? `${total.key} ${total.text}` : "", tone: total.tone },
    version: `Version ${status.version}, running since ${date(status.since)}.`,
    reload: last ? `The last reload ${last.error ? "failed" : "worked"} ${ago(last.age_seconds)}.` : "",
    problems: [...bad, ...warn],
    cards,
  };
}
