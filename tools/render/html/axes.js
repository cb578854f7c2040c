// Round figures along a chart's edges, and the job's phases beneath it.
import { el, share } from "./elements.js";
import { moment, quantity } from "./wording.js";

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

export function valueAxis(top, inBytes) {
  const least = Math.max(top / 4.5, 1);
  const step = inBytes ? 2 ** Math.ceil(Math.log2(least)) : decimalStep(least);
  return multiples(step, 0, top).map((value) => {
    const label = el("span", {}, value === 0 ? "0" : quantity(value, inBytes));
    return el("div.gridline", { style: { bottom: share(value, top) } }, label);
  });
}

export function timeAxis(from, to, most) {
  const least = Math.max((to - from) / most, 1e-6);
  const clock = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  const step = least <= 10
    ? decimalStep(least)
    : clock.find((seconds) => seconds >= least) ?? 86400 * decimalStep(least / 86400);
  const ticks = multiples(step, from, to).map((time) =>
    el("span", { style: { left: share(time - from, to - from) } }, moment(time, step))
  );
  return el("div.ticks", { "aria-hidden": "true" }, ticks);
}

function rowsOf(phases) {
  const rows = [];
  for (const phase of phases) (rows[phase.row] ??= []).push(phase);
  return rows;
}

/** The scopes that a time is in, and the last mark of each row before it. */
export function phaseAt(phases, time) {
  return rowsOf(phases).flatMap((row) => {
    const last = row.findLast(({ from, to }) => from <= time && (from === to || time <= to));
    return last ? `${last.from === last.to ? "after" : "in"} ${last.name}` : [];
  });
}

// A scope is a bar, and a mark is a tick. Each has its name where there is room, and a row in which
// all have the same name has it in the margin.
export function phaseAxis(phases, start, end) {
  const span = end - start;
  return rowsOf(phases).map((row) => {
    let free = start;
    const parts = row.map(({ name, from, to }) => {
      const left = share(from - start, span);
      if (from < to) {
        const style = { left, width: share(to - Math.max(from, start), span) };
        return el("span.scope", { style, title: name }, to - from > span / 20 && name);
      }
      const room = span * Math.min(name.length + 2, 24) / 60;
      const named = from >= free && from + room * 0.7 <= end;
      if (named) free = from + room;
      const style = { left, maxWidth: named ? share(room, span) : "0" };
      return el(named ? "span.mark.named" : "span.mark", { style, title: name }, named && name);
    });
    const { name } = row[0];
    const alike = row.length > 1 && row.every((phase) => phase.name === name);
    return el(
      "div.phase-row",
      {},
      alike && el("span", { title: name }, name),
      el("div.phases", {}, parts),
    );
  });
}
