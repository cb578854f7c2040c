#include "tools/views/overview.h"

#include <algorithm>
#include <map>

#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/views/timeline_layers.h"

namespace gputrace {
namespace {

// Every rank of a few hosts. Nobody looks through more.
constexpr size_t kChartsOfResource = 32;

// More would crowd out the chart. The rarest are kept, since those can be told apart.
constexpr size_t kRowsKept = 4;

const Process* MarkerOf(const Ledger& ledger, const Timeline& timeline) {
  for (const ProcessId id : timeline.processes) {
    if (!ledger.processes[id].marks.empty()) return &ledger.processes[id];
  }
  for (std::optional<ProcessId> id = *timeline.processes.begin(); id;
       id = ledger.processes[*id].parent) {
    if (!ledger.processes[*id].marks.empty()) return &ledger.processes[*id];
  }
  return nullptr;
}

// The marks and scopes of the first of its processes that has any, or else of their nearest
// ancestor that has.
void AddPhases(const Ledger& ledger, Timeline& timeline) {
  const Process* marker = MarkerOf(ledger, timeline);
  if (marker == nullptr) return;
  // What happened only once shares a row.
  std::map<std::tuple<uint64_t, bool, std::string>, std::vector<PhaseSpan>> rows;
  for (const MarkSeries& series : marker->marks) {
    for (const Occurrence& each : series.kept) {
      if (each.time > timeline.to || each.end < timeline.from) continue;
      rows[{series.count(), series.of_scopes, series.count() > 1 ? series.unit : ""}].push_back(
          {each.name, std::max(each.time, timeline.from), std::min(each.end, timeline.to)});
    }
  }
  size_t row = 0;
  for (auto& [key, spans] : rows) {
    std::ranges::stable_sort(spans, {}, &PhaseSpan::from);
    for (PhaseSpan& span : spans) span.row = row;
    std::ranges::move(spans, std::back_inserter(timeline.phases));
    if (++row == kRowsKept) break;
  }
  if (rows.size() > kRowsKept || std::ranges::any_of(marker->marks, [](const MarkSeries& series) {
        return series.kept.size() < series.count();
      })) {
    timeline.notes.emplace_back("Only some of the job's marks and scopes are drawn.");
  }
}

// For the process that each card's table is about.
void AddRoleCharts(const Blame& blame, Timelines& timelines) {
  size_t charts = 0;
  for (CardId card = 0; card < blame.ledger().cards.size() && charts < kChartsOfResource; ++card) {
    const auto moment = MomentOf(blame, card);
    if (!moment || moment->user == nullptr) continue;
    const ProcessId id = moment->user->process;
    Timeline timeline = {.resource = resources::kTensor,
                         .scope = blame.Who(id),
                         .processes = {id},
                         .in_bytes = true};
    const auto same = [&](const Timeline& other) {
      return other.resource == timeline.resource && other.processes == timeline.processes;
    };
    if (std::ranges::any_of(timelines.shown, same)) continue;
    LayerByRole(blame, *moment->user, timeline);
    if (timeline.layers.empty()) continue;
    timelines.shown.push_back(std::move(timeline));
    ++charts;
  }
}

}  // namespace

Overview OverviewOf(const Blame& blame, const Report& report) {
  Overview overview = {.timelines = TimelinesOf(blame, report, kChartsOfResource),
                       .cards = report.cards,
                       .hosts = report.hosts,
                       .keepers = KeeperTables(blame),
                       .lineups = LineupsOf(blame, report.findings)};
  if (report.subject == Subject::kEverything || report.subject == Subject::kOom)
    AddRoleCharts(blame, overview.timelines);
  for (Timeline& timeline : overview.timelines.shown) AddPhases(blame.ledger(), timeline);
  if (report.subject == Subject::kEverything) {
    std::vector<Holder> holders;
    overview.cards = CardTables(blame);
    overview.hosts = HostTables(blame, holders);
    overview.communicators = TabulateNccl(blame)->communicators;
  }
  if (report.nccl != nullptr) overview.communicators = report.nccl->communicators;
  std::ranges::stable_partition(overview.communicators, [&](const CommunicatorRow& row) {
    return std::ranges::any_of(report.findings, [&](const Finding& finding) {
      return finding.parting != nullptr && finding.parting->communicator == row.id;
    });
  });
  return overview;
}

}  // namespace gputrace
