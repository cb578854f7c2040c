// A card for each resource, which shows one of its timelines at a time.
import { chart, peakText, totalsOf } from "./chart.js";
import { data } from "./data.js";
import { chooser, el } from "./elements.js";
import { count } from "./wording.js";

// In the order in which they are shown. All others go by the name that the trace gives them.
const TITLES = new Map([
  ["gpu-memory", "GPU memory"],
  ["tensor", "Tensors by role"],
  ["host-memory", "Host memory"],
  ["process-memory", "Memory of a process"],
  ["shm", "Shared memory"],
  ["fd", "File descriptors"],
  ["heap", "Heap"],
  ["pinned-memory", "Pinned memory"],
  ["managed-memory", "Managed memory"],
  ["mapping", "Mappings"],
  ["thread", "Threads"],
  ["joinable-thread", "Joinable threads"],
  ["locked-memory", "Locked memory"],
]);

export function titleOf(timeline) {
  return TITLES.get(timeline.resource) ?? timeline.resource;
}

/** The timelines of each resource. Those that findings are about come first. */
export function byResource() {
  const groups = new Map();
  for (const timeline of data.timelines) {
    groups.set(timeline.resource, [...groups.get(timeline.resource) ?? [], timeline]);
  }
  const known = [...TITLES.keys()];
  const place = ([first]) =>
    first.findings[0] ??
      data.findings.length +
        (TITLES.has(first.resource) ? known.indexOf(first.resource) : known.length);
  return [...groups.values()].sort((a, b) => place(a) - place(b));
}

function resourceCard(timelines) {
  const [first] = timelines;
  const body = el("div");
  const show = (index) =>
    body.replaceChildren(el("p.dim.peak", {}, peakText(timelines[index])), chart(timelines[index]));
  // A forked worker can be the largest, and have nothing but what it inherited.
  const telling = ({ findings, layers }) =>
    findings.length > 0 || layers.some((layer) => layer.kind === "held");
  const chosen = Math.max(timelines.findIndex(telling), 0);
  show(chosen);
  const scopes = timelines.map((timeline) => timeline.scope);
  return el(
    "div.card.resource",
    { "data-resource": first.resource },
    el(
      "header",
      {},
      el("h3", {}, titleOf(first)),
      chooser(`${titleOf(first)} of`, scopes, show, chosen),
    ),
    body,
    first.omitted &&
      el("p.dim.small", {}, `${count(first.omitted, "other")} held less, with no chart here.`),
  );
}

// Fewer threads or handles are no story: PyTorch alone makes 128 streams for each GPU.
const MANY = 200;

// Nor is a little of anything, far from its limit.
const MUCH = 64 * 2 ** 20;
const NEAR = 0.25;

function matters(timeline) {
  const peak = Math.max(...totalsOf(timeline));
  if (timeline.findings.length > 0 || (timeline.limit && peak >= NEAR * timeline.limit)) {
    return true;
  }
  return timeline.inBytes ? TITLES.has(timeline.resource) && peak >= MUCH : peak >= MANY;
}

export function resourceCards() {
  const groups = byResource();
  const main = groups.filter(([first]) => matters(first));
  const others = groups.filter((group) => !main.includes(group));
  const grid = (some) => el("div.grid", {}, some.map(resourceCard));
  const names = others.map(([first]) => titleOf(first)).join(", ");
  return [
    main.length > 0 && grid(main),
    others.length > 0 &&
    el(
      "details.others",
      { open: main.length === 0 },
      el("summary", {}, `More: ${names}`),
      grid(others),
    ),
  ];
}
