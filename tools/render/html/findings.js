// Verdict first, then evidence, then the cure, beside the picture that bears it out.
import { breakdown } from "./breakdown.js";
import { chart } from "./chart.js";
import { data, siteOf } from "./data.js";
import { el, firstFew, prose } from "./elements.js";
import { holderTable, siteText, stackButton } from "./holders.js";
import { lineup } from "./ranks.js";
import { titleOf } from "./resources.js";

function evidenceOf(finding) {
  const known = [...finding.holders, finding.failure].filter(Boolean);
  const lines = finding.evidence.map((line) => {
    if (line.site === null) return el("p", {}, prose(line.text));
    // A line with no words before it is the failing call's.
    const candidates = line.text ? known : known.toReversed();
    const holder = candidates.find(({ site }) => site === line.site);
    const failed = !line.text && holder && holder === finding.failure;
    const code = [siteText(siteOf(line)), failed && el("span.role", {}, "failed here")];
    return [
      line.text && el("p", {}, prose(`${line.text}:`)),
      holder ? stackButton("site.quoted", holder, code) : el("div.site.quoted", {}, code),
    ];
  });
  return [lines[0], finding.table && breakdown(finding.table), lines.slice(1)];
}

// The part of a timeline from where the blamed line began to climb until the failure.
function closeUp(timeline) {
  const { origin, step, layers, refusals, phases } = timeline;
  const values = layers.find((layer) => layer.blamed)?.values;
  if (!values) return timeline;
  const failure = refusals.find((refusal) => !refusal.recovered);
  const last = failure ? Math.floor((failure.time - origin) / step) : values.length;
  const first = Math.min(values.findIndex((value) => value > 0), last);
  const margin = Math.max(Math.ceil((last - first) / 8), 3);
  const [begin, end] = [Math.max(first - margin, 0), last + margin];
  if (begin >= values.length) return timeline;
  const from = Math.max(timeline.from, origin + begin * step);
  const to = Math.min(timeline.to, origin + end * step);
  return {
    ...timeline,
    from,
    to,
    origin: origin + begin * step,
    layers: layers.map((layer) => ({ ...layer, values: layer.values.slice(begin, end) })),
    refusals: refusals.filter((each) => each === failure || (from <= each.time && each.time <= to)),
    phases: phases.filter((phase) => phase.to >= from && phase.from <= to),
  };
}

function pictureOf(index) {
  const ranks = data.lineups.find((each) => each.finding === index);
  if (ranks) return lineup(ranks);
  const timeline = data.timelines.find((each) => each.findings.includes(index));
  if (!timeline) return null;
  return [
    el("h4", {}, titleOf(timeline), el("span.dim", {}, timeline.scope)),
    chart(closeUp(timeline), true),
  ];
}

function findingCard(finding) {
  const index = data.findings.indexOf(finding);
  const { severity, holders, failure, advice } = finding;
  const unquoted = failure &&
    !finding.evidence.some((line) => !line.text && line.site === failure.site);
  const picture = pictureOf(index);
  const story = el(
    "div.story",
    {},
    evidenceOf(finding),
    advice.length > 0 &&
      el("div.fix", {}, el("h4", {}, "Fix"), advice.map((line) => el("p", {}, prose(line)))),
    unquoted && stackButton("more", failure, "The failing call's stack"),
  );
  const listed = holders.length > 1 && !finding.ofCalls;
  return el(
    `article.card.finding.${severity}`,
    { id: `finding-${index + 1}` },
    el(
      "p.kind",
      {},
      el(`span.badge.${severity}`, {}, severity),
      `${finding.kind} / ${finding.cause}`,
    ),
    el("h3", {}, prose(finding.summary)),
    el(picture ? "div.beside" : "div", {}, story, picture && el("div.picture", {}, picture)),
    listed &&
      el(
        "details",
        {},
        el("summary", {}, `The top ${holders.length} holders`),
        holderTable(holders, 10),
      ),
  );
}

export function findingCards() {
  const list = el("div.cards");
  const more = firstFew(list, data.findings, findingCard, 12);
  const { lead, failed, noFindings, allClear, otherKills } = data.run;
  const none = data.findings.length === 0;
  const verdict = (lead || none) && el(
    `div.card.finding.${allClear ? "clear" : failed ? "warning" : "note"}`,
    { id: "verdict" },
    el("h3", {}, prose(lead || noFindings)),
    lead && none && el("p", {}, prose(noFindings)),
  );
  return [verdict, !none && list, more, otherKills.map((text) => el("p.card", {}, prose(text)))];
}
