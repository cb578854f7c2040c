// The process tree, with each process's life along the run.
import { timeAxis } from "./axes.js";
import { data } from "./data.js";
import { el, firstFew, share } from "./elements.js";
import { bytes, duration } from "./wording.js";

// A chain of execs or forks can be thousands deep.
const DEEPEST = 8;

function inTreeOrder(processes) {
  const children = new Map(processes.map((process) => [process.id, []]));
  const roots = [];
  for (const process of processes) (children.get(process.parent) ?? roots).push(process);
  const rows = [];
  const pending = roots.reverse().map((process) => ({ process, depth: 0 }));
  while (pending.length > 0) {
    const row = pending.pop();
    rows.push(row);
    pending.push(
      ...children.get(row.process.id).reverse().map((process) => ({
        process,
        depth: row.depth + 1,
      })),
    );
  }
  return rows;
}

export function processCard() {
  if (data.processes.length === 0) return null;
  const { from, to } = data.run;
  const hosts = new Set(data.processes.map((process) => process.host)).size;
  const row = ({ process, depth }) => {
    const start = Math.max(process.from, from);
    const life = el(`span.life${process.failed ? ".failed" : ""}`, {
      style: { left: share(start - from, to - from), width: share(process.to - start, to - from) },
      title: `${duration(process.from)} to ${duration(process.to)}`,
    });
    const name = el(
      `div.name${depth > 0 ? ".child" : ""}`,
      { style: { marginLeft: `${Math.min(depth, DEEPEST) * 1.1}em` } },
      el("span.who", {}, process.who, hosts > 1 && ` on ${process.host}`),
      process.involved && el("span.badge.error", {}, "in a finding"),
      el("code.source", { title: process.command }, process.command),
    );
    const ending = el(`span.ending${process.failed ? ".failed" : ""}`, {}, process.ending);
    const resident = el("span.reading", {}, process.resident > 0 && bytes(process.resident));
    return el(
      "li.process",
      { "aria-level": depth + 1 },
      name,
      ending,
      resident,
      el("div.lane", {}, life),
    );
  };
  const list = el("ul.processes");
  const more = firstFew(list, inTreeOrder(data.processes), row, 16);
  const head = el(
    "div.process.heading",
    {},
    el("span", {}, "Process"),
    el("span", {}, "End"),
    el("span.reading", {}, "Peak RSS"),
    timeAxis(from, to, 4),
  );
  return el("div.card", {}, head, list, more);
}
