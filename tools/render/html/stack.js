// The panel that shows one holder's stack and source.
import { data, framesOf, runsOf, siteOf } from "./data.js";
import { el } from "./elements.js";
import { bytes, capitalised, count } from "./wording.js";

/** "12 tensors, 3 MiB" */
function amountOf(holder) {
  const things = holder.count ? count(holder.count, holder.what, holder.plural) : holder.what;
  if (!holder.bytes) return things;
  return holder.count
    ? `${things}, ${bytes(holder.bytes)}`
    : `${bytes(holder.bytes)} of ${holder.plural}`;
}

function frameRow(frame) {
  if (frame.kind === "thread") return el("li.break", {}, "in a thread started at");
  if (frame.kind === "cut") return el("li.break", {}, "frames left out");
  return el(
    `li.frame.${frame.file ? "own" : frame.kind}`,
    { title: frame.file },
    el("span.where", {}, frame.where),
    el("span.function", {}, frame.function),
    frame.source && el("code.source", {}, frame.source),
  );
}

// The user's own frames stand out between runs of the libraries', which open on request.
function stackRows(frames) {
  const runs = runsOf(frames);
  return runs.map((run) => {
    if (run.length < 3) return run.map(frameRow);
    const owners = [...new Set(run.map((frame) => frame.owner))];
    const title = `${count(run.length, "frame")} in ${owners.slice(0, 4).join(", ")}`;
    const details = el(
      "details",
      { open: run === runs[0] && (run.length <= 12 || runs.length === 1) },
      el("summary", {}, title, owners.length > 4 && " and others"),
      el("ol", {}, run.map(frameRow)),
    );
    return el("li", {}, details);
  });
}

function facts(holder) {
  const creator = holder.creator &&
    `${holder.creator[0]}, at ${data.code.sites[holder.creator[1]].where}`;
  const rows = [
    ["Process", holder.who],
    ["Called by", holder.owner],
    ["Origin", holder.origin],
    ["Sizes", holder.sizes],
    [holder.count > 1 ? "For example" : "Name", holder.example],
    ["Made by", creator],
  ].filter(([, value]) => value);
  return el("dl", {}, rows.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function listing(site) {
  if (!site.known) return null;
  const line = site.source &&
    el("pre", {}, el("span.number", {}, String(site.line)), el("code", {}, site.source));
  const place = [site.file, !line && site.line > 0 && `:${site.line}`];
  const notes = [site.label, site.withheld && ` ${site.withheld}`];
  const caption = el("figcaption", {}, place, site.function && ` in ${site.function}`, notes);
  return el("figure.listing", {}, caption, line);
}

export function showStack(holder) {
  const frames = framesOf(holder).reverse();
  const dialog = el("dialog", {
    "aria-labelledby": "stack-title",
    onclose: () => dialog.remove(),
    onclick: (event) => event.target === dialog && dialog.close(),
  });
  const title = holder.count || holder.bytes ? capitalised(amountOf(holder)) : holder.what;
  const heading = holder.otherStacks ? "The largest of their stacks" : "Stack";
  dialog.append(el(
    "div.panel",
    {},
    el(
      "header",
      {},
      el("h2", { id: "stack-title" }, title),
      el("button.plain", { onclick: () => dialog.close() }, "Close"),
    ),
    listing(siteOf(holder)),
    facts(holder),
    frames.length
      ? [el("h3", {}, `${heading}, innermost first`), el("ol.stack", {}, stackRows(frames))]
      : el("p.dim", {}, "No stack was recorded for this."),
  ));
  document.body.append(dialog);
  dialog.showModal();
}
