// One resource over time, stacked by owner, against its limit.
import { phaseAt, phaseAxis, timeAxis, valueAxis } from "./axes.js";
import { siteOf } from "./data.js";
import { el, share, svg } from "./elements.js";
import { placeOf, stackButton } from "./holders.js";
import { showStack } from "./stack.js";
import { moment, percent, quantity } from "./wording.js";

// Below this share of its limit, a chart that showed the limit would show little else.
const NEAR_LIMIT = 0.2;
const COLOURS = 7;
// Under this share of a chart's height, a layer that comes and goes is not seen.
const THINNEST = 0.02;

export function totalsOf(timeline) {
  const sum = (step) => timeline.layers.reduce((total, layer) => total + layer.values[step], 0);
  return timeline.layers[0].values.map((_, step) => sum(step));
}

/** "Peak 512, 50% of the fd limit (1,024)" */
export function peakText(timeline) {
  const peak = Math.max(...totalsOf(timeline));
  const { limit, limitName, inBytes } = timeline;
  const text = `Peak ${quantity(peak, inBytes)}`;
  if (!limit) return text;
  return `${text}, ${percent(peak, limit)} of ${limitName} (${quantity(limit, inBytes)})`;
}

/** The class that colours a part of a whole. `index` counts the parts that have a colour. */
export function inkOf(part, index) {
  if (part.blamed) return "ink-blamed";
  return part.kind === "held" ? `ink-${index % COLOURS}` : `ink-${part.kind}`;
}

class Chart {
  constructor(timeline, brief) {
    this.timeline = timeline;
    this.totals = totalsOf(timeline);
    const peak = Math.max(...this.totals);
    const { limit, outside, refusals } = timeline;
    this.toLimit = limit > 0 && (peak >= NEAR_LIMIT * (limit - outside));
    this.top = Math.max(this.toLimit ? limit : 0, peak) * (this.toLimit ? 1.04 : 1.1);
    this.to = Math.max(timeline.to, ...refusals.map((refusal) => refusal.time));
    this.span = Math.max(this.to - timeline.from, 1e-6);

    const held = timeline.layers.filter((layer) => layer.kind === "held" && !layer.blamed);
    held.sort((a, b) => Math.max(...b.values) - Math.max(...a.values));
    this.inks = timeline.layers.map((layer) => inkOf(layer, held.indexOf(layer)));
    this.lead = refusals.find((refusal) => !refusal.recovered) ?? refusals[0];
    this.home = this.lead ? this.stepAt(this.lead.time) : this.totals.indexOf(peak);
    this.figure = this.build(brief);
    this.point(this.home, false);
  }

  stepAt(time) {
    const step = Math.floor((time - this.timeline.origin) / this.timeline.step);
    return Math.min(Math.max(step, 0), this.totals.length - 1);
  }

  x(step) {
    const { origin, from, to } = this.timeline;
    const time = Math.min(Math.max(origin + step * this.timeline.step, from), to);
    return (time - from) / this.span;
  }

  // The outline of a level, from left to right.
  outline(values) {
    return values.flatMap((value, step) => {
      const y = (100 - 100 * value / this.top).toFixed(2);
      return [step, step + 1].map((edge) => `${(100 * this.x(edge)).toFixed(2)},${y}`);
    });
  }

  areas() {
    let floor = this.totals.map(() => 0);
    const areas = this.timeline.layers.map((layer, i) => {
      const ceiling = floor.map((value, step) => value + layer.values[step]);
      const points = [...this.outline(ceiling), ...this.outline(floor).reverse()].join(" ");
      floor = ceiling;
      const onclick = layer.holder && (() => showStack(layer.holder));
      return svg("polygon", {
        points,
        class: `${this.inks[i]}${onclick ? " opens" : ""}`,
        onclick,
      });
    });
    return svg("svg", {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    }, areas);
  }

  isEarly(refusal) {
    return refusal.time - this.timeline.from < this.span / 2;
  }

  limitLines() {
    const { limit, outside, inBytes, limitName } = this.timeline;
    if (!this.toLimit) return [];
    const band = { bottom: share(limit - outside, this.top), height: share(outside, this.top) };
    const label = el("span", {}, `${limitName}: ${quantity(limit, inBytes)}`);
    // The label keeps out of the way of the failure's line.
    const side = this.lead && this.isEarly(this.lead) ? ".late" : "";
    return [
      outside > 0 && el("div.outside.ink-outside", { style: band }),
      el(`div.limit${side}`, { style: { bottom: share(limit, this.top) } }, label),
    ];
  }

  refusalLines() {
    return this.timeline.refusals.map((refusal) => {
      const at = refusal.time - this.timeline.from;
      const text = refusal.label + (refusal.recovered ? ", recovered" : "");
      const side = this.isEarly(refusal) ? ".early" : "";
      const classes = side + (refusal.recovered ? ".recovered" : "");
      const options = { style: { left: share(at, this.span) }, title: text };
      return el(`div.refusal${classes}`, options, refusal === this.lead && el("span", {}, text));
    });
  }

  legend(brief) {
    const { layers, outside, outsideName, inBytes } = this.timeline;
    this.readings = layers.map(() => el("span.reading"));
    const entry = (ink, reading, words) => {
      return [el(`span.swatch.${ink}`), reading, el("span.words", {}, words)];
    };
    const rows = layers.map((layer, i) => {
      const { holder, label, values } = layer;
      if (values[this.home] === 0 && Math.max(...values) < THINNEST * this.top) return null;
      if (!holder) {
        return el("li", {}, el("div.entry", {}, entry(this.inks[i], this.readings[i], label)));
      }
      const words = [
        el("span.where", {}, placeOf(holder)),
        el("span.dim", {}, label),
        !brief && siteOf(holder).source && el("code.source", {}, siteOf(holder).source),
      ];
      return el(
        "li",
        {},
        stackButton("entry", holder, entry(this.inks[i], this.readings[i], words)),
      );
    });
    if (outside > 0 && this.toLimit) {
      const reading = el("span.reading", {}, quantity(outside, inBytes));
      rows.push(el("li", {}, el("div.entry", {}, entry("ink-outside", reading, outsideName))));
    }
    return el("ul.legend", {}, rows.reverse());
  }

  build(brief) {
    const { from, phases, inBytes } = this.timeline;
    this.cursor = el("div.cursor");
    this.caption = el("p.moment");
    const follow = (event) => {
      const box = this.plot.getBoundingClientRect();
      this.point(this.stepAt(from + this.span * (event.clientX - box.left) / box.width), true);
    };
    this.plot = el(
      "div.plot",
      {
        tabindex: 0,
        role: "slider",
        "aria-label": `Time in the chart of ${this.timeline.resource}. ${peakText(this.timeline)}`,
        "aria-valuemin": 0,
        "aria-valuemax": this.totals.length - 1,
        onpointermove: follow,
        onpointerleave: () => this.point(this.home, false),
        onblur: () => this.point(this.home, false),
        onkeydown: (event) => this.press(event),
      },
      valueAxis(this.top, inBytes),
      this.areas(),
      this.limitLines(),
      this.refusalLines(),
      this.cursor,
    );
    const axes = [
      timeAxis(from, from + this.span, brief ? 5 : 6),
      phaseAxis(phases, from, from + this.span),
    ];
    const notes = this.timeline.notes.map((note) => el("p.dim.small", {}, note));
    return el(
      "div.chart",
      {},
      el("div.frame", {}, this.plot, axes),
      this.caption,
      this.legend(brief),
      notes,
    );
  }

  press(event) {
    const last = this.totals.length - 1;
    const stride = event.shiftKey ? 10 : 1;
    const moves = {
      ArrowLeft: this.step - stride,
      ArrowRight: this.step + stride,
      Home: 0,
      End: last,
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    this.point(Math.min(Math.max(moves[event.key], 0), last), true);
  }

  // The legend reads out the step that is pointed at, or else the failure or the peak.
  point(step, pointed) {
    const { layers, inBytes, from, phases } = this.timeline;
    this.step = step;
    const middle = (this.x(step) + this.x(step + 1)) / 2;
    this.cursor.style.left = share(middle, 1);
    this.cursor.hidden = !pointed;
    layers.forEach(({ values }, i) => {
      this.readings[i].textContent = values[step] ? quantity(values[step], inBytes) : "–";
    });
    const time = !pointed && this.lead ? this.lead.time : from + middle * this.span;
    const name = pointed ? "At" : this.lead ? "Around the failure," : "At the peak,";
    const when = [moment(time, this.timeline.step), ...phaseAt(phases, time)].join(", ");
    const total = quantity(this.totals[step], inBytes);
    this.caption.replaceChildren(`${name} ${when}: `, el("strong", {}, total));
    this.plot.setAttribute("aria-valuenow", step);
    this.plot.setAttribute("aria-valuetext", this.caption.textContent);
  }
}

export function chart(timeline, brief = false) {
  return new Chart(timeline, brief).figure;
}
