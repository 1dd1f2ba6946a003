// Updating elements. Everything goes in as textContent, so that it stays text, and elements are changed
// in place, so that a selection and the focus survive.

export const find = (selector, within = document) => within.querySelector(selector);
export const cloneTemplate = (selector) => find(selector).content.firstElementChild.cloneNode(true);

/** Cached for one update, since reading the selection forces a layout. */
let hasSelection = null;

function isSelected(element) {
  if (hasSelection === null) {
    hasSelection = !getSelection().isCollapsed;
    queueMicrotask(() => (hasSelection = null));
  }
  return hasSelection && getSelection().containsNode(element, true);
}

/** The header never waits for a selection, since it says whether the rest can be believed. */
export function write(element, text) {
  if (element.textContent !== text && (element.closest("header") || !isSelected(element))) element.textContent = text;
}

export function tint(element, tone) {
  for (const name of ["good", "warn", "bad"]) element.classList.toggle(name, name === tone);
}

export function show(element, { text, tone }) {
  write(element, text);
  tint(element, tone);
}

/** Gives `parent` one copy of a template for each item. An item keeps its element by its key. */
export function list(parent, template, items, fill) {
  const old = new Map([...parent.children].map((element) => [element.dataset.key, element]));
  const keyCounts = new Map();
  const elements = items.map((item) => {
    keyCounts.set(item.key, (keyCounts.get(item.key) ?? 0) + 1);
    const key = `${keyCounts.get(item.key)} ${item.key}`;
    const element = old.get(key) ?? parent.appendChild(cloneTemplate(template));
    old.delete(key);
    element.dataset.key = key;
    fill(element, item);
    return element;
  });
  old.forEach((element) => element.remove());
  if (isSelected(parent)) return;
  const focused = document.activeElement;
  elements.forEach((element, index) => parent.children[index] === element || parent.children[index].before(element));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

export function fillFigure(element, figure) {
  write(find("dt", element), figure.key);
  show(find("dd", element), figure);
}
