// Builds the page. Strings only ever become text nodes and attribute values, never markup.
import { count } from "./wording.js";

function fill(element, options, children) {
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** `name` is a tag and its classes, as in "p.note". Children that are falsy are left out. */
export function el(name, options = {}, ...children) {
  const [tag, ...classes] = name.split(".").filter(Boolean);
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, options, children);
}

export function svg(tag, options = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), options, children);
}

export function share(part, whole) {
  return `${whole > 0 ? Math.min(Math.max(100 * part / whole, 0), 100) : 0}%`;
}

/** A sentence, in which `this` is code. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, i) => i % 2 ? el("code", {}, piece) : piece);
}

/** Shows one of several things. With only one, it is just its name. */
export function chooser(label, names, choose, chosen = 0) {
  if (names.length === 1) return el("span.only-choice", {}, names[0]);
  const onchange = (event) => choose(event.target.selectedIndex);
  const options = names.map((name, i) => el("option", { selected: i === chosen }, name));
  return el("select", { "aria-label": label, onchange }, options);
}

/** Puts the first few items in `list`, and returns a button for the rest if there are any. */
export function firstFew(list, items, render, few) {
  const shown = items.length > few + 2 ? few : items.length;
  list.append(...items.slice(0, shown).map(render));
  if (shown === items.length) return null;
  const onclick = (event) => {
    const rest = items.slice(shown).map(render);
    list.append(...rest);
    rest[0].tabIndex = -1;
    rest[0].focus({ preventScroll: true });
    event.target.remove();
  };
  return el("button.more", { onclick }, `Show ${count(items.length - shown)} more`);
}

/** Each column is [heading, cell of an item]. ">" aligns it right. Empty columns are left out. */
export function table(columns, items, few = 8) {
  const used = columns.filter(([, cell]) => items.some((item) => cell(item)));
  const tag = (name, heading) => heading.startsWith(">") ? `${name}.figure` : name;
  const body = el("tbody");
  const row = (item) =>
    el("tr", {}, used.map(([heading, cell]) => el(tag("td", heading), {}, cell(item))));
  const more = firstFew(body, items, row, few);
  const head = used.map(([heading]) => el(tag("th", heading), {}, heading.replace(">", "")));
  const grid = el("table", {}, el("thead", {}, el("tr", {}, head)), body);
  return el("div", {}, el("div.scrolls", {}, grid), more);
}
