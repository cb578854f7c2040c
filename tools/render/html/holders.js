// Lines of code, and tables of who holds what.
import { data, siteOf } from "./data.js";
import { el, prose, table } from "./elements.js";
import { showStack } from "./stack.js";
import { bytes, count } from "./wording.js";

export function placeOf(holder) {
  return siteOf(holder).known ? siteOf(holder).where : holder.origin ?? "an unknown place";
}

export function siteText(site) {
  return [
    el("span.where", {}, site.where),
    site.source && el("code.source", {}, site.source),
    site.withheld && el("span.dim", {}, site.withheld),
    site.label && el("span.dim", {}, site.label),
  ];
}

export function stackButton(classes, holder, ...children) {
  const options = { "aria-haspopup": "dialog", onclick: () => showStack(holder) };
  return el(`button.${classes}`, options, children);
}

export function holderButton(holder) {
  const site = siteOf(holder);
  return stackButton(
    "site",
    holder,
    site.known ? siteText(site) : el("span.dim", {}, placeOf(holder)),
  );
}

export function holderTable(holders, few) {
  return table(
    [
      [">Size", (holder) => holder.bytes && bytes(holder.bytes)],
      [">Count", (holder) => holder.count && count(holder.count)],
      ["What", (holder) => holder.count === 1 ? holder.what : holder.plural],
      ["Process", (holder) => holder.who],
      ["Site", holderButton],
    ],
    holders,
    few,
  );
}

/** The lists of a subject's report. */
export function holderLists() {
  const lists = data.sections.filter((list) => list.holders.length + list.notes.length > 0).map((
    list,
  ) =>
    el(
      "div.card",
      {},
      el("h3", {}, list.title),
      list.notes.map((note) => el("p.dim", {}, prose(note))),
      list.holders.length > 0 && holderTable(list.holders, 10),
      list.omitted > 0 &&
        el("p.dim", {}, prose(`And ${count(list.omitted)} more, which \`--all\` lists.`)),
    )
  );
  if (data.items.length === 0) return lists;
  const items = table([
    ["Process", (item) => item.holder.who],
    [">Number", (item) => item.key],
    [">Size", (item) => item.holder.bytes && bytes(item.holder.bytes)],
    ["What", (item) => item.holder.what],
    ["Name", (item) => item.holder.example],
    ["Site", (item) => holderButton(item.holder)],
  ], data.items);
  return [...lists, el("div.card", {}, el("h3", {}, "Left at the end"), items)];
}
