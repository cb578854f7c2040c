#include "tools/views/overview.h"

#include <algorithm>

#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/views/timeline_phases.h"

namespace gputrace {
namespace {

// Every rank of a few hosts. Nobody looks through more.
constexpr size_t kChartsOfResource = 32;

}  // namespace

Overview OverviewOf(const Blame& blame, const Report& report) {
  Overview overview = {.timelines = TimelinesOf(blame, report, kChartsOfResource),
                       .cards = report.cards,
                       .hosts = report.hosts,
                       .lineups = LineupsOf(blame, report.findings)};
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
