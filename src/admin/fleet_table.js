// A hub's table of sites. Only one page of rows is in the document, whatever the fleet's size.
import { cloneTemplate, find, list, show, tint, write } from "./dom.js";
import { describeSite, filterSites, sortSites, summariseStates } from "./fleet.js";
import { openSiteDialog, updateSiteDialog } from "./site_dialog.js";

const PAGE_SIZE = 50;
/** These columns sort with the largest value first. */
const DESCENDING_COLUMNS = ["usage", "saving"];

const tables = new WeakMap();

/** `fleet` is null for a port, or a tunnel that dials. */
export function fillFleet(container, tunnelName, fleet) {
  if (!fleet) {
    tables.delete(container);
    return container.replaceChildren();
  }
  if (!tables.has(container)) tables.set(container, new FleetTable(container, tunnelName));
  tables.get(container).update(fleet);
  updateSiteDialog(tunnelName, fleet.sites);
}

function fillSiteRow(element, row) {
  element.dataset.site = row.key;
  element.classList.toggle("revoked", row.isRevoked);
  write(find("button", element), row.key);
  write(find(".site-faults", element), row.faults);
  for (const column of ["state", "version", "usage", "saving", "contact"]) show(find(`.${column}`, element), row[column]);
  const bar = find(".quota", element);
  bar.hidden = row.quotaRatio === null;
  bar.style.setProperty("--ratio", row.quotaRatio);
  tint(bar, row.usage.tone);
}

class FleetTable {
  #element = cloneTemplate("#fleet");
  #fleet;
  #column = "state";
  #isAscending = true;
  #pageIndex = 0;

  constructor(container, tunnelName) {
    container.append(this.#element);
    this.#find(".filters").addEventListener("input", () => this.#showPage(0));
    this.#find(".previous").addEventListener("click", () => this.#showPage(this.#pageIndex - 1));
    this.#find(".next").addEventListener("click", () => this.#showPage(this.#pageIndex + 1));
    for (const header of this.#element.querySelectorAll("thead th")) {
      find("button", header).addEventListener("click", () => this.#sortBy(header.dataset.column));
    }
    this.#find("tbody").addEventListener("click", ({ target }) => {
      const name = target.closest("button")?.closest("tr").dataset.site;
      const site = this.#fleet.sites.find((site) => site.name === name);
      if (site) openSiteDialog(tunnelName, site);
    });
  }

  update(fleet) {
    this.#fleet = fleet;
    const states = summariseStates(fleet.sites) || "No site has been invited";
    write(this.#find(".states"), `${states}. Bytes are IP bytes since ${fleet.start}.`);
    this.#render();
  }

  #find(selector) {
    return find(selector, this.#element);
  }

  #sortBy(column) {
    this.#isAscending = column === this.#column ? !this.#isAscending : !DESCENDING_COLUMNS.includes(column);
    this.#column = column;
    this.#showPage(0);
  }

  #showPage(index) {
    // A selection in the rows would keep them in their old order.
    if (getSelection().containsNode(this.#find("tbody"), true)) getSelection().removeAllRanges();
    this.#pageIndex = index;
    this.#render();
  }

  #render() {
    const matches = filterSites(this.#fleet.sites, this.#find("input").value, this.#find("select").value);
    const lastIndex = Math.max(0, Math.ceil(matches.length / PAGE_SIZE) - 1);
    this.#pageIndex = Math.max(0, Math.min(this.#pageIndex, lastIndex));
    const offset = this.#pageIndex * PAGE_SIZE;
    const sites = sortSites(matches, this.#column, this.#isAscending).slice(offset, offset + PAGE_SIZE);
    list(this.#find("tbody"), "#site", sites.map(describeSite), fillSiteRow);
    for (const header of this.#element.querySelectorAll("thead th")) {
      header.ariaSort = header.dataset.column !== this.#column ? null : this.#isAscending ? "ascending" : "descending";
    }
    write(this.#find(".range"), sites.length ? `${offset + 1}–${offset + sites.length} of ${matches.length}` : "No site matches");
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    this.#find(".previous").ariaDisabled = String(this.#pageIndex === 0);
    this.#find(".next").ariaDisabled = String(this.#pageIndex === lastIndex);
    for (const selector of [".previous", ".next"]) this.#find(selector).hidden = lastIndex === 0;
    for (const selector of [".controls", "table"]) this.#find(selector).hidden = this.#fleet.sites.length === 0;
  }
}
