// Puts the sections in order, in place of the plain text.
import { breakdownCards } from "./breakdown.js";
import { data } from "./data.js";
import { el, prose } from "./elements.js";
import { findingCards } from "./findings.js";
import { flameCard } from "./flame.js";
import { holderLists } from "./holders.js";
import { keeperCards } from "./keepers.js";
import { processCard } from "./processes.js";
import { communicatorCards } from "./ranks.js";
import { resourceCards } from "./resources.js";
import { count } from "./wording.js";

function themeButton() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = el("button.plain", { id: "theme" });
  const choose = (dark) => {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    button.textContent = dark ? "Light" : "Dark";
  };
  button.addEventListener("click", () => choose(document.documentElement.dataset.theme !== "dark"));
  system.addEventListener("change", () => choose(system.matches));
  choose(system.matches);
  return button;
}

// For a bug report. Where the clipboard is denied, the text is shown and selected instead.
function textSection(text) {
  const details = el("details.card", {}, el("summary", {}, "This report as text"), text);
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
      setTimeout(() => button.textContent = "Copy as text", 2000);
    } catch {
      details.open = true;
      details.scrollIntoView();
      getSelection().selectAllChildren(text);
    }
  };
  const button = el("button.plain", { onclick, "aria-live": "polite" }, "Copy as text");
  return [button, details];
}

function gapCard() {
  const gaps = data.gaps.map((gap) => el("li", {}, prose(gap)));
  if (data.leftOut.length > 0) {
    const text = `Left out to keep this page under 5 MB: ${data.leftOut.join("; ")}.`;
    gaps.push(el("li", { id: "left-out" }, prose(`${text} \`--format json\` has no such bound.`)));
  }
  return gaps.length > 0 && el("ul.card.gaps", {}, gaps);
}

function tally() {
  const badges = ["error", "warning", "note"].map((severity) => {
    const found = data.findings.filter((finding) => finding.severity === severity).length;
    return found > 0 && el(`a.badge.${severity}`, { href: "#findings" }, count(found, severity));
  });
  const gaps = data.gaps.length > 0 &&
    el("a.badge", { href: "#gaps" }, count(data.gaps.length, "gap"));
  return [badges, gaps, data.leftOut.length > 0 && el("a.badge", { href: "#gaps" }, "thinned")];
}

function showPage() {
  const sections = [
    ["findings", "Findings", findingCards()],
    ["time", "Over time", resourceCards()],
    ["memory", "Memory", breakdownCards()],
    ["keepers", "Keepers", keeperCards()],
    ["holders", "Holders", [flameCard(), holderLists()]],
    ["ranks", "Communicators", communicatorCards()],
    ["processes", "Processes", processCard()],
    ["gaps", "Gaps", gapCard()],
  ].filter(([, , content]) => [content].flat(Infinity).some(Boolean));
  const [copy, text] = textSection(document.getElementById("text"));
  const links = sections.map(([id, title]) => el("a", { href: `#${id}` }, title));
  const { command, outcome, notes, traces } = data.run;
  document.getElementById("no-script").replaceWith(
    el(
      "header.top",
      {},
      el("div", {}, el("span.brand", {}, "gputrace"), el("nav", {}, links), copy, themeButton()),
    ),
    el(
      "main",
      {},
      el("h1", { title: command }, command),
      el("p.outcome", {}, tally(), el("span", {}, outcome)),
      notes.map((note) => el("p.dim", {}, prose(note))),
      sections.map(([id, title, content]) => el("section", { id }, el("h2", {}, title), content)),
      el(
        "footer",
        {},
        text,
        traces.length > 0 && el("p.dim.small", {}, `Trace: ${traces.join(", ")}`),
      ),
    ),
  );
}

showPage();
