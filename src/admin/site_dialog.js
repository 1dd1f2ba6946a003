// The selected site's figures, and the chart of its daily bytes.
import { fillFigure, find, list, show, write } from "./dom.js";
import { describeSite } from "./fleet.js";
import { DAY, bytes, sum } from "./format.js";

const REFRESH_INTERVAL_MS = 60_000;
const REQUEST_TIMEOUT_MS = 10_000;

const dialog = find("dialog");
const period = find("select", dialog);
/** `{ tunnelName, siteName, days, requestTime }`, while the dialog is open. */
let selection = null;

dialog.addEventListener("close", () => dialog.open || (selection = null));
period.addEventListener("input", () => selection?.days && drawChart(selection.days));

export function openSiteDialog(tunnelName, site) {
  selection = { tunnelName, siteName: site.name, days: null, requestTime: -Infinity };
  getSelection().removeAllRanges();
  showMessage("Loading…");
  updateSiteDialog(tunnelName, [site]);
  dialog.showModal();
}

export function updateSiteDialog(tunnelName, sites) {
  if (selection?.tunnelName !== tunnelName) return;
  const site = sites.find((site) => site.name === selection.siteName);
  if (!site) return dialog.close();
  const { figures, faults, terms } = describeSite(site);
  write(find("h2", dialog), site.name);
  list(find("dl", dialog), "#figure", figures, fillFigure);
  write(find(".site-faults", dialog), faults);
  write(find(".terms", dialog), terms);
  if (performance.now() - selection.requestTime >= REFRESH_INTERVAL_MS) loadUsage(selection);
}

function showMessage(text, tone) {
  find(".usage-chart", dialog).hidden = true;
  show(find(".usage-summary", dialog), { text, tone });
}

async function loadUsage(request) {
  request.requestTime = performance.now();
  const url = `usage.json?tunnel=${encodeURIComponent(request.tunnelName)}&site=${encodeURIComponent(request.siteName)}`;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    const { days } = await response.json();
    if (!Array.isArray(days)) throw new Error("the response has no `days`");
    request.days = days;
    if (request === selection) drawChart(days);
  } catch (error) {
    request.days = null;
    if (request === selection) showMessage(`Daily usage is unavailable: ${error.message}`, "bad");
  }
}

/** The `dayCount` days up to today in UTC, or up to the last of `days` if that is later, with zeros for gaps. */
function fillDays(days, dayCount) {
  const byDay = new Map(days.map((entry) => [entry.day, entry]));
  const end = Math.max(Date.now(), ...days.slice(-1).map(({ day }) => Date.parse(day)));
  return Array.from({ length: dayCount }, (_, index) => {
    const day = new Date(end - (dayCount - 1 - index) * DAY * 1000).toISOString().slice(0, 10);
    return byDay.get(day) ?? { day, wire_bytes: 0, baseline_bytes: 0 };
  });
}

function drawChart(allDays) {
  const days = fillDays(allDays, Number(period.value));
  const maxBytes = Math.max(...days.flatMap((day) => [day.wire_bytes, day.baseline_bytes]));
  if (!maxBytes) return showMessage("No traffic in this period.");
  const bars = days.map((day) => ({ ...day, key: day.day }));
  list(find(".bars", dialog), "#day", bars, (element, { day, wire_bytes, baseline_bytes }) => {
    element.title = element.ariaLabel = `${day}: ${bytes(wire_bytes)}, ${bytes(baseline_bytes)} without zipwire`;
    element.style.setProperty("--wire", wire_bytes / maxBytes);
    element.style.setProperty("--baseline", baseline_bytes / maxBytes);
  });
  write(find(".maximum", dialog), `${bytes(maxBytes)} a day`);
  write(find(".first-day", dialog), days[0].day);
  write(find(".last-day", dialog), days.at(-1).day);
  const [wire, baseline] = ["wire_bytes", "baseline_bytes"].map((key) => bytes(sum(days, (day) => day[key])));
  show(find(".usage-summary", dialog), { text: `${wire} in this period, ${baseline} without zipwire.` });
  find(".usage-chart", dialog).hidden = false;
}
