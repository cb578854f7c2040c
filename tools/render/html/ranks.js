// Ranks side by side around a mismatch, and each communicator's totals.
import { data, siteOf } from "./data.js";
import { el, firstFew, table } from "./elements.js";
import { placeOf, siteText, stackButton } from "./holders.js";
import { bytes, capitalised, count, moment } from "./wording.js";

function callCell({ state, call, time }, parted) {
  if (!call) {
    const missed = state === "not-made";
    return el(
      `td.${state}${missed && parted ? ".differs" : ""}`,
      {},
      missed ? "not called" : "folded away",
    );
  }
  return el(
    `td.${state}`,
    {},
    stackButton(
      "call",
      call,
      el(
        "span.what",
        {},
        state === "differs" && el("span.sign", { "aria-label": "differs:" }, "≠ "),
        call.what,
      ),
      time !== null && el("span.dim", {}, el("span.where", {}, placeOf(call)), moment(time, 0.001)),
    ),
  );
}

export function lineup({ noun, positions, parted, columns, communicator }) {
  const heads = columns.map(({ ranks, blamed, fate, several }) =>
    el(
      "th",
      { scope: "col" },
      el("span.name", {}, ranks, blamed && el("span.badge.error", {}, "blamed")),
      el("span.dim", {}, several && "the first of them ", fate),
    )
  );
  const rows = positions.map((position, i) =>
    el(
      `tr${position === parted ? ".parted" : ""}${
        i > 0 && position > positions[i - 1] + 1 ? ".after-gap" : ""
      }`,
      {},
      el("th.figure", { scope: "row" }, count(position)),
      columns.map((column) => callCell(column.calls[i], position === parted)),
    )
  );
  const caption = el(
    "caption",
    {},
    `${capitalised(noun)}s of communicator ${communicator}, around where its ranks part`,
  );
  const head = el("thead", {}, el("tr", {}, el("td"), heads));
  return el("div.scrolls", {}, el("table.lineup", {}, caption, head, el("tbody", {}, rows)));
}

function communicatorCard({ title, agreement, ranks, operations }) {
  return el(
    "div.card",
    {},
    el("h3", {}, title),
    agreement && el("p.dim", {}, agreement),
    table([
      [">Rank", (row) => String(row.rank)],
      ["Host", (row) => row.host],
      [">GPU", (row) => row.device !== null && String(row.device)],
      [">Collectives", (row) => count(row.collectives)],
      [">Messages", (row) => row.messages && count(row.messages)],
      [">Data", (row) => row.bytes && bytes(row.bytes)],
      [">GPU memory", (row) => row.gpuBytes && bytes(row.gpuBytes)],
      ["State", (row) => row.state],
    ], ranks),
    operations.length > 0 && table(
      [
        ["Of all ranks", (row) => row.function],
        [">Calls", (row) => count(row.calls)],
        [">Data", (row) => bytes(row.bytes)],
        ["Site", (row) => el("span.site", {}, siteText(siteOf(row)))],
      ],
      operations,
      4,
    ),
  );
}

export function communicatorCards() {
  if (data.communicators.length === 0) return null;
  const list = el("div.cards");
  return [list, firstFew(list, data.communicators, communicatorCard, 2)];
}
