// What the page says about a hub's sites: their rows, their order, and their problems.
import { ago, counted, figure, formatRoundTrip, formatUsage, isNearQuota, saving } from "./format.js";

/** More sites than this with one kind of problem are summarised in one row. */
const MAX_LISTED_SITES = 5;

/** In order of severity. */
const STATES = new Map([
  ["down", { text: "down", tone: "bad" }],
  ["over_quota", { text: "over quota", tone: "bad" }],
  ["up", { text: "up", tone: "good" }],
  ["never_connected", { text: "never connected" }],
  ["revoked", { text: "revoked" }],
]);
const STATE_ORDER = [...STATES.keys()];

const hasFaults = (site) => site.state !== "revoked" && site.faults.length > 0;
const hasQuotaWarning = (site) => !["revoked", "over_quota", "never_connected"].includes(site.state) && isNearQuota(site);
const getContactAge = (site) => (site.state === "up" ? 0 : site.last_seen_age_seconds);

function formatLastContact(site) {
  if (site.state === "up") return "now";
  if (site.last_seen_age_seconds !== null) return ago(site.last_seen_age_seconds);
  return site.state === "never_connected" ? "never" : "unknown";
}

/** `null` sorts last in either direction. */
const SORT_KEYS = {
  name: (site) => site.name,
  state: (site) => 3 * STATE_ORDER.indexOf(site.state) + (hasFaults(site) ? 0 : hasQuotaWarning(site) ? 1 : 2),
  version: (site) => site.version,
  usage: (site) => site.wire_bytes,
  saving: (site) => (site.baseline_bytes || site.wire_bytes ? site.baseline_bytes - site.wire_bytes : null),
  contact: getContactAge,
};

const collator = new Intl.Collator([], { numeric: true });

export function sortSites(sites, column, isAscending) {
  const getKey = SORT_KEYS[column];
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (isAscending ? 1 : -1) * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
  return sites.toSorted((a, b) => compare(getKey(a), getKey(b)) || collator.compare(a.name, b.name));
}

/** `state` is a site's state, "faults", "near_quota", or empty for all. */
export function filterSites(sites, text, state) {
  const query = text.trim().toLowerCase();
  const hasState = { faults: hasFaults, near_quota: hasQuotaWarning }[state] ?? ((site) => !state || site.state === state);
  const hasText = (site) => [site.name, site.version ?? "", ...site.faults].some((field) => field.toLowerCase().includes(query));
  return sites.filter((site) => hasState(site) && hasText(site));
}

export function describeSite(site) {
  const isRevoked = site.state === "revoked";
  const state = STATES.get(site.state) ?? { text: site.state };
  const saved = saving({ baseline: site.baseline_bytes, carried: site.wire_bytes });
  const usageTone = site.state === "over_quota" ? "bad" : hasQuotaWarning(site) ? "warn" : "";
  const row = {
    key: site.name,
    isRevoked,
    state: figure("State", state.text, state.tone),
    version: figure("Version", site.version ?? "–"),
    usage: figure("This month", formatUsage(site), usageTone),
    saving: { text: saved.key === "Saved" ? saved.text : `overhead ${saved.text}`, tone: isRevoked ? "" : saved.tone },
    contact: figure("Last contact", formatLastContact(site)),
    quotaRatio: site.quota === null ? null : site.quota ? Math.min(1, site.wire_bytes / site.quota) : 1,
    faults: hasFaults(site) ? site.faults.join("\n") : "",
    terms: site.terms ?? "",
  };
  const roundTrip = site.state === "up" && site.round_trip_seconds !== null ? formatRoundTrip(site.round_trip_seconds) : "";
  const linkFigures = [figure("Streams", String(site.streams)), figure("Round trip", roundTrip)];
  return { ...row, figures: [row.state, row.version, row.usage, saved, row.contact, ...linkFigures] };
}

export function summariseStates(sites) {
  const counts = [...STATES].map(([state, { text }]) => [sites.filter((site) => site.state === state).length, text]);
  return counts.filter(([count]) => count).map((pair) => pair.join(" ")).join(", ");
}

const PROBLEM_KINDS = [
  {
    summary: "are down",
    tone: "bad",
    matches: (site) => site.state === "down",
    describe: (site) => ({ note: `down, last contact ${formatLastContact(site)}` }),
  },
  {
    summary: "are over quota",
    tone: "bad",
    matches: (site) => site.state === "over_quota",
    describe: (site) => ({ note: `over quota, ${formatUsage(site)}` }),
  },
  {
    summary: "report faults",
    tone: "bad",
    matches: hasFaults,
    describe: (site) => ({ note: `reports ${counted(site.faults.length, "fault")}`, detail: site.faults.join("\n") }),
  },
  {
    summary: "are near their quota",
    tone: "warn",
    matches: hasQuotaWarning,
    describe: (site) => ({ note: `near its quota, ${formatUsage(site)}` }),
  },
];

/** A summary's `count` is the number of sites that it stands for. */
export function listFleetProblems(sites) {
  return PROBLEM_KINDS.flatMap(({ summary, tone, matches, describe }) => {
    const affected = sortSites(sites.filter(matches), "name", true);
    const count = affected.length;
    if (count <= MAX_LISTED_SITES) {
      return affected.map((site) => ({ key: `${summary} ${site.name}`, title: site.name, detail: "", tone, ...describe(site) }));
    }
    const names = affected.slice(0, MAX_LISTED_SITES).map((site) => site.name);
    const detail = `${names.join(", ")} and ${count - MAX_LISTED_SITES} more`;
    return { key: summary, title: `${count} sites ${summary}`, note: "", detail, tone, count };
  });
}
