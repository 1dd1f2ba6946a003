// Numbers and times as text, and figures: a label, a text and a tone of "good", "warn", "bad" or none.

export const DAY = 86400;
const QUOTA_WARNING_RATIO = 0.8;
/** With a smaller baseline a link is idle, and its handshakes and heartbeats are no cause for a warning. */
const IDLE_BASELINE_BYTES = 100_000;

export function scaled(value, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

export function formatDuration(seconds) {
  const [size, unit] = [[DAY, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const ago = (seconds) => `${formatDuration(seconds)} ago`;
export const date = (time) =>
  time === null ? "an unknown time" : new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const figure = (label, text, tone) => ({ key: label, text, tone });
export const bytes = (count) => (count === null ? "" : scaled(count, "B"));
export const formatRoundTrip = (seconds) => `${(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms`;

export function saving({ baseline, carried }) {
  if (!baseline && !carried) return figure("Saved", "–");
  const amount = Math.abs(baseline - carried);
  const percent = Math.floor((100 * amount) / baseline);
  if (carried <= baseline) return figure("Saved", `${bytes(amount)} (${percent}%)`, "good");
  if (baseline < IDLE_BASELINE_BYTES) return figure("Overhead", bytes(amount));
  return figure("Overhead", `${bytes(amount)} (${percent}% more)`, "warn");
}

export function formatUsage({ wire_bytes, quota }) {
  if (quota === null) return bytes(wire_bytes);
  return `${bytes(wire_bytes)} of ${bytes(quota)}${quota ? ` (${Math.floor((100 * wire_bytes) / quota)}%)` : ""}`;
}

export const isNearQuota = ({ wire_bytes, quota }) => quota !== null && wire_bytes >= QUOTA_WARNING_RATIO * quota;
