// A card, or a host's memory, at one moment: parts that sum to its size.
import { inkOf } from "./chart.js";
import { data } from "./data.js";
import { el, firstFew, share } from "./elements.js";
import { holderTable } from "./holders.js";
import { bytes, percent } from "./wording.js";

export function breakdown({ rows, size, notes = [] }) {
  const held = rows.filter((row) => row.kind === "held");
  const ink = (row) => inkOf(row, held.indexOf(row));
  const parts = rows.filter((row) => row.bytes > 0).map((row) =>
    el(`span.${ink(row)}`, { style: { width: share(row.bytes, size) }, title: row.label })
  );
  const entries = rows.map((row) => {
    const words = el(
      "span.words",
      {},
      el("span", {}, row.label),
      row.note && el("span.dim", {}, row.note),
    );
    const figures = [
      el("span.reading", {}, bytes(row.bytes)),
      el("span.reading.share", {}, percent(row.bytes, size || 1)),
    ];
    return el("li", {}, el("div.entry", {}, el(`span.swatch.${ink(row)}`), figures, words));
  });
  const bar = el("div.bar", { "aria-hidden": "true" }, el("div.parts", {}, parts), bytes(size));
  const said = notes.filter(Boolean).map((note) => el("p.dim", {}, note));
  return el("div.breakdown", {}, bar, el("ul.legend", {}, entries), said);
}

export function breakdownCards() {
  return [data.cards, data.hosts].filter((tables) => tables.length > 0).map((tables) => {
    const list = el("div.cards");
    const card = (whole) =>
      el(
        "div.card",
        {},
        el("h3", {}, whole.title),
        breakdown(whole),
        whole.holders.length > 0 && holderTable(whole.holders, 5),
      );
    return [list, firstFew(list, tables, card, 2)];
  });
}
