// A tree: each process that was looked at, its keepers, and the lines that made what they keep.
import { data, siteOf } from "./data.js";
import { el, firstFew, prose, share } from "./elements.js";
import { siteText } from "./holders.js";

function keeperLine(label, thing) {
  return el("li", {}, el("span.dim", {}, label), el("span.site", {}, siteText(siteOf(thing))));
}

function keeperBranch(keeper, largest) {
  const lines = [
    keeper.site !== null && keeperLine("grows at", keeper),
    keeper.sources.map((source) => keeperLine(source.what, source)),
  ].flat().filter(Boolean);
  const head = [
    el("span.size", {}, el("span", { style: { width: share(keeper.bytes, largest) } })),
    el("code.path", {}, keeper.path),
    el("span", {}, keeper.keeps),
    el("span.dim", {}, keeper.what),
  ];
  if (lines.length === 0) return el("li", {}, el("div.keeper", {}, head));
  const open = keeper.bytes === largest;
  return el("li", {}, el("details", { open }, el("summary.keeper", {}, head), el("ul", {}, lines)));
}

export function keeperCards() {
  return data.keepers.map((table, index) => {
    const list = el("ul.keepers");
    const largest = Math.max(...table.rows.map((keeper) => keeper.bytes));
    const more = firstFew(list, table.rows, (keeper) => keeperBranch(keeper, largest), 6);
    return el(
      "details.card",
      { open: index === 0 },
      el("summary", {}, table.title),
      table.gaps.map((gap) => el("p.dim", {}, prose(gap))),
      list,
      more,
    );
  });
}
