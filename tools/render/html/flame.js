// Who held a resource at the failure or the peak, with callers above what they called.
import { framesOf, runsOf } from "./data.js";
import { chooser, el, share } from "./elements.js";
import { byResource, titleOf } from "./resources.js";
import { showStack } from "./stack.js";
import { duration, percent, quantity } from "./wording.js";

// Of the graph's width. A narrower box could not be hit, and shows once its caller is zoomed into.
const NARROWEST = 0.003;

function boxOfFrame(frame) {
  if (frame.kind === "thread") return { name: "a new thread", sort: "break" };
  if (frame.kind === "cut") return { name: "frames left out", sort: "break" };
  if (frame.file) {
    return {
      name: frame.where,
      detail: frame.source || frame.function,
      sort: "own",
      file: frame.file,
    };
  }
  return {
    name: frame.function || frame.where,
    detail: frame.function && frame.where,
    sort: frame.kind,
  };
}

// Each run of library frames is one box, named for the library at each of its ends.
function usersBoxes(frames) {
  const runs = runsOf(frames);
  // What runs before the user's first line only starts it.
  if (runs[0]?.[0].owner && runs[1]?.[0].file) runs.shift();
  return runs.map((run) => {
    if (!run[0].owner) return boxOfFrame(run[0]);
    const telling = run.some((frame) => !frame.runtime)
      ? run.filter((frame) => !frame.runtime)
      : run;
    const ends = new Set([telling[0].owner, telling.at(-1).owner]);
    return { name: [...ends].join(" → "), sort: "library" };
  });
}

// What is in a resource's chart, but has no stack.
const UNHELD = new Map([
  ["gpu-memory", " Idle caches and contexts have no stack, and are left out."],
  ["host-memory", " Only what a traced call acquired is here."],
]);

const VIEWS = [
  ["Your code", usersBoxes],
  ["Python frames", (frames) => {
    const python = frames.filter((frame) => frame.kind !== "native");
    return (python.some((frame) => frame.kind === "python") ? python : frames).map(boxOfFrame);
  }],
  ["All frames", (frames) => frames.map(boxOfFrame)],
];

// Holders that end in one box. The largest comes first, and its stack speaks for the rest.
function joined(sum, holder) {
  const alike = sum.who === holder.who || sum.who.endsWith("others");
  return {
    ...sum,
    who: alike ? sum.who : `${sum.who} and others`,
    count: sum.count + holder.count,
    bytes: sum.bytes + holder.bytes,
    sizes: sum.sizes === holder.sizes && sum.sizes,
    otherStacks: sum.otherStacks || holder.stack !== sum.stack,
  };
}

function treeOf(timeline, boxesOf) {
  const root = { name: "All", sort: "root", value: timeline.total, children: new Map() };
  let listed = 0;
  const add = (boxes, value) => {
    let node = root;
    for (const box of boxes) {
      const key = JSON.stringify([box.sort, box.name, box.detail, box.file]);
      if (!node.children.has(key)) {
        node.children.set(key, { ...box, parent: node, value: 0, children: new Map() });
      }
      node = node.children.get(key);
      node.value += value;
    }
    listed += value;
    return node;
  };
  for (const holder of timeline.holders) {
    const name = holder.origin ? `${holder.plural}, ${holder.origin}` : holder.plural;
    const leaf = add(
      [...boxesOf(framesOf(holder)), { name, sort: "holder" }],
      timeline.inBytes ? holder.bytes : holder.count,
    );
    leaf.holder = leaf.holder ? joined(leaf.holder, holder) : holder;
  }
  if (listed < timeline.total) {
    add([{ name: "smaller stacks, left out", sort: "break" }], timeline.total - listed);
  }
  return root;
}

class Flame {
  constructor(timeline, boxesOf) {
    this.timeline = timeline;
    this.root = treeOf(timeline, boxesOf);
    this.graph = el("div.flame", {
      role: "group",
      "aria-label": "Flame graph",
      onkeydown: (event) => this.press(event),
    });
    this.status = el("p.status");
    this.zoom(this.root);
    this.tell(this.root);
  }

  describe(node) {
    const amount = `${quantity(node.value, this.timeline.inBytes)}, ${
      percent(node.value, this.root.value)
    }`;
    return [amount, node.name, node.detail];
  }

  tell(node) {
    const [amount, name, detail] = this.describe(node);
    this.status.replaceChildren(
      el("strong", {}, amount),
      el("span.where", {}, name),
      el("code.source", {}, detail),
    );
  }

  place(node, depth, left, width, above = false) {
    const button = el(
      `button.box.${node.sort}${above ? ".above" : ""}`,
      {
        style: { left: share(left, 1), width: share(width, 1) },
        tabindex: -1,
        "aria-label": this.describe(node).filter(Boolean).join(": "),
        "aria-haspopup": node.holder && "dialog",
        onclick: () => node.holder ? showStack(node.holder) : this.zoom(node).focus(),
        onpointerenter: () => this.tell(node),
        onfocus: () => this.enter(node, button),
      },
      width > 0.02 && [
        el(
          "span",
          {},
          node.holder || node === this.root
            ? `${node.name}: ${quantity(node.value, this.timeline.inBytes)}`
            : node.name,
        ),
        node.detail && el("span.detail", {}, node.detail),
      ],
    );
    (this.rows[depth] ??= []).push(button);
    this.buttons.set(node, button);
    if (above) return;
    node.shown = [];
    for (const child of [...node.children.values()].sort((a, b) => b.value - a.value)) {
      const part = width * child.value / node.value;
      if (part < NARROWEST) break;
      node.shown.push(child);
      this.place(child, depth + 1, left, part);
      left += part;
    }
  }

  zoom(focus) {
    this.rows = [];
    this.buttons = new Map();
    const path = [];
    for (let node = focus; node; node = node.parent) path.unshift(node);
    path.forEach((node, depth) => {
      node.shown = path.slice(depth + 1, depth + 2);
      this.place(node, depth, 0, 1, node !== focus);
    });
    this.graph.replaceChildren(...this.rows.map((row) => el("div.row", {}, row)));
    this.stop = this.buttons.get(focus);
    this.stop.tabIndex = 0;
    return this.stop;
  }

  // The graph is one stop for the Tab key, and the arrows move within it.
  enter(node, button) {
    this.current = node;
    this.stop.tabIndex = -1;
    this.stop = button;
    button.tabIndex = 0;
    this.tell(node);
  }

  press(event) {
    const { parent, shown } = this.current;
    const row = this.rows.find((buttons) => buttons.includes(this.stop));
    const moves = {
      ArrowUp: () => this.buttons.get(parent),
      ArrowDown: () => this.buttons.get(shown[0]),
      ArrowLeft: () => row[row.indexOf(this.stop) - 1],
      ArrowRight: () => row[row.indexOf(this.stop) + 1],
      Escape: () => this.zoom(this.root),
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]()?.focus();
  }
}

export function flameCard() {
  const timelines = byResource().flat().filter((timeline) => timeline.total > 0);
  if (timelines.length === 0) return null;
  const body = el("div");
  const chosen = { timeline: 0, view: 0 };
  const show = (change) => {
    Object.assign(chosen, change);
    const timeline = timelines[chosen.timeline];
    const flame = new Flame(timeline, VIEWS[chosen.view][1]);
    const when = timeline.failure === null
      ? timeline.ownPeaks ? "Each process at its own peak." : "At the peak."
      : `At the failure, ${duration(timeline.failure)} in.`;
    const help = el(
      "span.screen",
      {},
      " Click a frame to zoom, or a holder at the bottom for its stack.",
    );
    body.replaceChildren(
      el(
        "p.dim.peak",
        {},
        when,
        UNHELD.get(timeline.resource),
        " Callers are above what they called.",
        help,
      ),
      flame.status,
      flame.graph,
    );
  };
  show({});
  const names = timelines.map((timeline) => `${titleOf(timeline)}: ${timeline.scope}`);
  const header = el(
    "header",
    {},
    chooser("Resource", names, (timeline) => show({ timeline })),
    chooser("Frames", VIEWS.map(([name]) => name), (view) => show({ view })),
  );
  return el("div.card", {}, header, body);
}
