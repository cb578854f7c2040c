#include "tools/render/html_data.h"

#include <numeric>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/render/captions.h"
#include "tools/render/html_code.h"
#include "tools/render/keepers.h"
#include "tools/render/text_parts.h"
#include "tools/render/verdict.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr Quota kStacks = {"small stack of a flame graph", 8192};
constexpr Quota kProcesses = {"process", 16384};
constexpr Quota kRows = {"row of a table", 8192};
constexpr Quota kTables = {"table", 512, 1};
constexpr Quota kCharts = {"chart", 512, 4};
constexpr Quota kMarks = {"mark on a chart", 1024, 3};
constexpr Quota kColumns = {"column of ranks", 32, 5};
constexpr Quota kFindings = {"finding", 512, 6};
constexpr Quota kSentences = {"sentence", 256, 6};

class Writer {
 public:
  Writer(const Report& report, NamedStacks& stacks, int level)
      : report_(report), thinning_(level), code_(report, stacks, thinning_) {}

  Json Write(const Overview& overview) && {
    Json json = {{"run", Run()},
                 {"findings", List(report_.findings, kFindings)},
                 {"timelines", Charts(overview.timelines)},
                 {"cards", List(overview.cards, kTables)},
                 {"hosts", List(overview.hosts, kTables)},
                 {"keepers", List(overview.keepers, kTables)},
                 {"lineups", List(overview.lineups, kTables)},
                 {"communicators", List(overview.communicators, kTables)},
                 {"sections", List(report_.sections, kSentences)},
                 {"items", List(report_.items, kRows)},
                 {"processes", Processes()},
                 {"gaps", thinning_.Texts(report_.gaps, kSentences)}};
    json["code"] = std::move(code_).Tables();
    Json& left_out = json["leftOut"] = Json::array();
    for (const auto& [what, count] : thinning_.left_out()) left_out.push_back(Some(count, what));
    if (thinning_.cut_texts() != 0)
      left_out.push_back("the ends of " + Count(thinning_.cut_texts(), "long name"));
    return json;
  }

 private:
  // "3 rows of a table"
  static std::string Some(uint64_t count, const std::string& what) {
    const size_t rest = std::min({what.find(" of "), what.find(" on "), what.size()});
    return Count(count, what.substr(0, rest)) + what.substr(rest);
  }

  std::string Text(std::string_view text) { return thinning_.Text(text); }

  Json List(const auto& items, const Quota& quota) {
    return thinning_.List(items, quota, [&](const auto& item) { return Of(item); });
  }

  Json Run() {
    std::vector<std::string> notes;
    if (report_.folded.until) notes.push_back(Describe(report_.folded));
    if (report_.stretch) notes.push_back(Describe(*report_.stretch));
    for (const auto& [rule, hidden, kept] : report_.suppressions) {
      if (!hidden.empty())
        notes.push_back(
            fmt::format("Suppressed: {} by `{}`.", Count(hidden.size(), "finding"), rule.text));
    }
    return {{"command", report_.processes.empty() ? "" : Text(Command(report_, RootOf(report_)))},
            {"outcome", Text(Outcome(report_))},
            {"lead", Text(LeadOf(report_))},
            {"failed", report_.end.state == JobEnd::State::kFailed},
            {"noFindings", NoFindings(report_)},
            {"allClear", IsAllClear(report_)},
            {"from", Seconds(report_.stretch ? report_.stretch->from : 0)},
            {"to", Seconds(report_.duration)},
            {"notes", thinning_.Texts(notes, kSentences)},
            {"otherKills", thinning_.Texts(report_.other_kills, kSentences)},
            {"traces", thinning_.Texts(report_.traces, kRows)}};
  }

  Json Of(const Holder& holder) { return code_.OfHolder(holder); }

  Json Of(const Evidence& evidence) {
    return {{"text", Text(evidence.text)},
            {"site", evidence.site ? Json(code_.OfSite(*evidence.site)) : Json()}};
  }

  Json Of(const Finding& finding) {
    Json json = {{"severity", NameOf(finding.severity)},
                 {"kind", finding.cause->kind->name},
                 {"cause", finding.cause->name},
                 {"summary", Text(finding.summary)},
                 {"evidence", List(finding.evidence, kSentences)},
                 {"advice", thinning_.Texts(finding.advice, kSentences)},
                 {"holders", List(finding.holders, kSentences)},
                 {"ofCalls", finding.parting != nullptr}};
    if (const auto& failed = finding.failure) {
      json["failure"] = Of(Holder{.process = failed->process,
                                  .what = CallName(failed->call) + " failed" +
                                          (failed->error.empty() ? "" : " with " + failed->error),
                                  .example = failed->name,
                                  .site = failed->site,
                                  .stack = failed->stack});
    }
    if (finding.card) json["table"] = Of(*finding.card, finding.holders);
    if (finding.host) json["table"] = Of(*finding.host);
    return json;
  }

  Json Of(const KeeperRow::Source& source) {
    return {{"what", WhatItMade(source)}, {"site", code_.OfSite(source.site)}};
  }

  Json Of(const KeeperRow& row) {
    return {{"path", Text(Label(row.keeper))},
            {"what", Text(WhatItIs(row.keeper))},
            {"keeps", WhatItKeeps(row.contents)},
            {"bytes", row.contents.bytes()},
            {"site", row.site ? Json(code_.OfSite(*row.site)) : Json()},
            {"sources", List(row.sources, kSentences)}};
  }

  Json Of(const KeeperTable& table) {
    return {{"title", Text(Title(table))},
            {"gaps", thinning_.Texts(table.gaps, kSentences)},
            {"rows", List(table.rows, kSentences)}};
  }

  Json Of(const ShownRow& shown) {
    const CardRow& row = shown.row;
    return {{"label", Text(shown.label)},
            {"bytes", row.bytes},
            {"note", Text(row.note)},
            {"kind", row.owner == kFree                 ? "free"
                     : row.part == CardRow::Part::kIdle ? "idle"
                     : row.owner == kNotTraced          ? "rest"
                                                        : "held"}};
  }

  Json Of(const HostRow& row) {
    return {{"label", Text(row.label)},
            {"bytes", row.bytes},
            {"note", Text(row.note)},
            {"kind", row.owner == HostRow::Owner::kFree     ? "free"
                     : row.owner == HostRow::Owner::kOthers ? "rest"
                                                            : "held"}};
  }

  Json Of(const CardTable& card) {
    return {{"title", Text(Title(report_, card))},
            {"size", card.capacity},
            {"rows", List(RowsOf(card), kSentences)},
            {"notes", {Text(DescribeModules(card)), Text(DescribeHeadroom(card))}},
            {"holders", List(card.holders, kRows)}};
  }

  // A row that is mostly the first holder's takes the colour which that has in the chart beside it.
  Json Of(const CardTable& card, const std::vector<Holder>& holders) {
    Json json = Of(card);
    if (holders.empty() || holders[0].process != card.process) return json;
    const Holder& first = holders[0];
    const auto part =
        first.resource == resources::kTensor ? CardRow::Part::kLive : CardRow::Part::kAllocated;
    const std::vector<ShownRow> rows = RowsOf(card);
    for (size_t i = 0; i < json["rows"].size(); ++i) {
      const auto& [label, row, role] = rows[i];
      json["rows"][i]["blamed"] =
          row.owner == first.owner && row.part == part && (!role || role == first.role) &&
          first.amount.bytes > row.bytes / 2 && first.amount.bytes <= row.bytes;
    }
    return json;
  }

  Json Of(const HostTable& host) {
    return {{"title", Text(Title(host))},
            {"size", host.limit},
            {"rows", List(host.rows, kSentences)},
            {"holders", Json::array()}};
  }

  Json Of(const Layer& layer) {
    static constexpr std::array kKinds = {"held", "rest", "idle"};
    Json json = {{"kind", kKinds[static_cast<size_t>(layer.kind)]},
                 {"label", Text(layer.label)},
                 {"blamed", layer.blamed},
                 {"values", layer.values}};
    if (layer.holder) json["holder"] = Of(*layer.holder);
    return json;
  }

  Json Of(const RefusalMark& refusal) {
    return {{"time", Seconds(refusal.time)},
            {"label", Text(refusal.label)},
            {"recovered", refusal.recovered}};
  }

  Json Of(const PhaseSpan& phase) {
    return {{"name", Text(phase.name)},
            {"from", Seconds(phase.from)},
            {"to", Seconds(phase.to)},
            {"row", phase.row}};
  }

  // Flame graphs take most of the room, and only the first of each resource is likely to be seen.
  Json Charts(const Timelines& timelines) {
    constexpr Quota kFewerStacks = {kStacks.what, kStacks.most / 4};
    std::set<ResourceId> seen;
    std::vector<std::pair<const Timeline*, bool>> order;
    order.reserve(timelines.shown.size());
    for (const Timeline& timeline : timelines.shown)
      order.emplace_back(&timeline, seen.insert(timeline.resource).second);
    std::ranges::stable_partition(order, [](const auto& entry) { return entry.second; });
    return thinning_.List(order, kCharts, [&](const auto& entry) {
      const auto [timeline, first] = entry;
      Json json = OfTimeline(*timeline, first ? kStacks : kFewerStacks);
      const auto omitted = timelines.omitted.find(timeline->resource);
      if (omitted != timelines.omitted.end()) json["omitted"] = omitted->second;
      return json;
    });
  }

  Json OfTimeline(const Timeline& timeline, const Quota& stacks) {
    const Snapshot& snapshot = timeline.snapshot;
    uint64_t total = 0;
    for (const Holder& holder : snapshot.holders)
      total += timeline.in_bytes ? holder.amount.bytes : holder.amount.count;
    return {{"resource", Text(timeline.resource->name)},
            {"scope", Text(timeline.scope)},
            {"inBytes", timeline.in_bytes},
            {"from", Seconds(timeline.from)},
            {"to", Seconds(timeline.to)},
            {"origin", Seconds(timeline.origin)},
            {"step", Seconds(timeline.step)},
            {"layers", Each(timeline.layers, [&](const Layer& layer) { return Of(layer); })},
            {"limit", timeline.limit},
            {"limitName", timeline.limit_name},
            {"outside", timeline.outside},
            {"outsideName", timeline.outside_name},
            {"refusals", List(timeline.refusals, kMarks)},
            {"phases", List(timeline.phases, kMarks)},
            {"findings",
             thinning_.List(timeline.findings, {kMarks.what, kFindings.most, kFindings.spared},
                            std::identity())},
            {"notes", timeline.notes},
            {"failure", snapshot.failure ? Json(Seconds(*snapshot.failure)) : Json()},
            {"ownPeaks", snapshot.own_peaks},
            {"total", total},
            {"holders", List(snapshot.holders, stacks)}};
  }

  Json Of(const LineupColumn& column) {
    static constexpr std::array kStates = {"matches", "differs", "not-made", "unknown"};
    const auto call = [&](const LineupCall& at) {
      return Json{{"state", kStates[static_cast<size_t>(at.state)]},
                  {"call", at.call ? Of(*at.call) : Json()},
                  {"time", at.time ? Json(Seconds(*at.time)) : Json()}};
    };
    return {{"ranks", Capitalised(Ranks(column.ranks))},
            {"several", column.ranks.size() > 1},
            {"blamed", column.blamed},
            {"fate", Text(column.fate)},
            {"calls", Each(column.calls, call)}};
  }

  Json Of(const Lineup& lineup) {
    return {{"finding", lineup.finding},     {"communicator", lineup.communicator},
            {"noun", lineup.noun},           {"parted", lineup.parted},
            {"positions", lineup.positions}, {"columns", List(lineup.columns, kColumns)}};
  }

  Json Of(const NcclRankRow& row) {
    return {{"rank", row.rank},
            {"host", Text(report_.processes[row.process].host)},
            {"device", OrNull(row.device)},
            {"collectives", row.collectives},
            {"messages", row.messages},
            {"bytes", row.bytes},
            {"gpuBytes", row.cost.gpu_bytes},
            {"state", Text(row.state + (row.inside.empty() ? "" : ", in " + row.inside))}};
  }

  Json Of(const NcclOperationRow& row) {
    return {{"function", row.function},
            {"calls", row.total.calls},
            {"bytes", row.total.bytes},
            {"site", code_.OfSite(row.site)}};
  }

  Json Of(const CommunicatorRow& row) {
    return {{"title", Text(Title(row))},
            {"agreement", Text(row.agreement)},
            {"ranks", List(row.ranks, kRows)},
            {"operations", List(row.operations, kRows)}};
  }

  Json Of(const Section& section) {
    return {{"title", section.title},
            {"notes", thinning_.Texts(section.notes, kSentences)},
            {"holders", List(section.holders, kRows)},
            {"omitted", section.omitted}};
  }

  Json Of(const ItemRow& row) {
    const Item& item = row.item;
    return {
        {"key", fmt::format(
                    fmt::runtime(ResourceId(item.resource) == resources::kMapping ? "{:#x}" : "{}"),
                    item.key)},
        {"holder", Of(Holder{.process = row.process,
                             .what = std::string(item.what),
                             .amount = {1, item.size},
                             .inherited = item.inherited,
                             .before_attach = row.before_attach,
                             .untraced = item.untraced,
                             .example = item.name,
                             .site = row.site,
                             .stack = item.stack})}};
  }

  // Those that matter least go first, and their children to the nearest ancestor that stays.
  Json Processes() {
    const std::vector<ProcessRow>& all = report_.processes;
    std::set<ProcessId> involved;
    for (const Finding& finding : report_.findings) {
      if (finding.severity != Severity::kNote)
        involved.insert(finding.processes.begin(), finding.processes.end());
    }
    std::vector<ProcessId> ids(all.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::stable_sort(ids, std::greater(), [&](ProcessId id) {
      const ProcessRow& row = all[id];
      return std::tuple(!row.parent, involved.contains(id), row.ending.failed(),
                        row.parent && all[*row.parent].rank != row.rank);
    });
    ids.resize(thinning_.Keep(ids.size(), kProcesses));
    std::ranges::sort(ids);
    return Each(ids, [&](ProcessId id) {
      const ProcessRow& row = all[id];
      std::optional<ProcessId> parent = row.parent;
      while (parent && !std::ranges::binary_search(ids, *parent)) parent = all[*parent].parent;
      return Json{{"id", id},
                  {"parent", OrNull(parent)},
                  {"who", code_.Who(id)},
                  {"host", Text(row.host)},
                  {"command", Text(Command(report_, row))},
                  {"from", Seconds(row.start)},
                  {"to", Seconds(row.ending.time)},
                  {"ending", Describe(row.ending)},
                  {"failed", row.ending.failed()},
                  {"involved", involved.contains(id)},
                  {"resident", row.peak_memory ? row.peak_memory->resident : 0}};
    });
  }

  const Report& report_;
  HtmlThinning thinning_;
  HtmlCode code_;
};

}  // namespace

HtmlData::HtmlData(const Report& report, const Overview& overview, StackSource& stacks)
    : report_(report), overview_(overview), stacks_(std::make_unique<NamedStacks>(stacks)) {}

HtmlData::~HtmlData() = default;

std::string HtmlData::Thinned(int level) {
  return Writer(report_, *stacks_, level).Write(overview_).dump(-1, ' ', true);
}

}  // namespace gputrace
