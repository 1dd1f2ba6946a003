// Keeps the page in step with the status.
import { fillFigure, find, list, show, tint, write } from "./dom.js";
import { fillFleet } from "./fleet_table.js";
import { ago, scaled } from "./format.js";
import { report } from "./report.js";

const POINTS = 120;

function fillRow(element, row) {
  tint(element, row.tone);
  for (const part of ["title", "note", "detail"]) write(find(`.${part}`, element), row[part]);
}

const histories = new WeakMap();

function fillChart(chart, counts) {
  const now = { ...counts, time: performance.now() };
  const { before, rates: earlier } = histories.get(chart) ?? { rates: [] };
  // A restart sets the counters back, which is no negative rate.
  const rate = (key) => (before ? (8000 * Math.max(0, now[key] - before[key])) / (now.time - before.time) : 0);
  const [baseline, carried] = [rate("baseline"), rate("carried")];
  const rates = [...earlier, { saved: baseline, overhead: carried, carried: Math.min(baseline, carried) }].slice(-POINTS);
  histories.set(chart, { before: now, rates });

  // Each area hides the one before, so that the gap between the two rates is green or grey.
  const [top, left] = [Math.max(1000, ...rates.flatMap(Object.values)), POINTS - rates.length];
  for (const key of ["saved", "overhead", "carried"]) {
    const points = rates.map((rate, index) => `${left + index},${100 - (100 * rate[key]) / top}`);
    find(`polygon.${key}`, chart).setAttribute("points", `${left},100 ${points.join(" ")} ${POINTS - 1},100`);
  }
  const [word, tone] = carried > baseline ? ["overhead", ""] : ["saved", "good"];
  write(find(".scale", chart), `Up to two minutes; the dashed line is ${scaled(top, "bit/s")}`);
  show(find(".gain", chart), { text: `■ ${word} ${scaled(Math.abs(baseline - carried), "bit/s")}`, tone });
  write(find("span.carried", chart), `■ carried ${scaled(carried, "bit/s")}`);
}

function fillCard(element, card) {
  write(find("h2", element), card.name);
  write(find(".route", element), card.removed + card.route);
  list(find("dl", element), "#figure", card.figures, fillFigure);
  write(find(".basis", element), card.basis);
  write(find(".hint", element), card.hint);
  find(".chart", element).hidden = !card.counts;
  if (card.counts) fillChart(find(".chart", element), card.counts);
  fillFleet(find(".fleet", element), card.name, card.fleet);
  list(find(".sites", element), "#row", card.sites, fillRow);
  list(find(".faults", element), "#row", card.faults, fillRow);
  write(find(".reasons", element), card.closed);
}

function render({ state, total, version, reload, problems, cards }) {
  write(find("#version"), version);
  write(find("#reload"), reload);
  list(find("#problems"), "#row", problems, fillRow);
  list(find("main"), "#card", cards, fillCard);
  show(find("#total"), total);
  show(find("#state"), state);
}

let lastResponseTime = null;

async function refresh() {
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    // It throws on JSON that is not a status, such as a gateway's error.
    render(report(await response.json()));
    lastResponseTime = Date.now();
    document.body.classList.remove("stale");
  } catch (error) {
    console.debug(error);
    const age = lastResponseTime === null ? "" : `; these figures are from ${ago((Date.now() - lastResponseTime) / 1000)}`;
    show(find("#state"), { text: `Not answering${age}`, tone: "bad" });
    document.body.classList.add("stale");
  }
  setTimeout(refresh, 1000);
}

refresh();
