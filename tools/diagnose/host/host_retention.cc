#include "tools/diagnose/host/host_retention.h"

#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// Every training step leaves freed memory behind for the next. It is waste once this much, and half
// of the process, has not been needed again for the last third of its life.
constexpr uint64_t kLeastRetained = 256 << 20;
constexpr Time kIdleShareOfLife = 3;
constexpr Time kLeastIdleTime = 2 * kSecond;

}  // namespace

// Which block lay where is not known, so the lines share the blame as they shared the freeing.
Retention AccuseOfFreeing(const Blame& blame, const MemoryHistory& history, uint64_t retained,
                          Time time, Finding& finding) {
  Retention facts = {history.id(), blame.process(history.id()).heap.in_use.At(time)};
  blame.Involve(finding, history.id());
  std::vector<Holding> holdings = history.FreedInArenas();
  std::erase_if(holdings, [&](const Holding& at) { return blame.OriginOf(at.stack).importing; });
  if (holdings.empty()) return facts;
  double freed = 0;
  for (const Holding& holding : holdings) freed += static_cast<double>(holding.amount.bytes);
  const double scale = std::min(static_cast<double>(retained) / freed, 1.0);
  for (Holding& holding : holdings) {
    for (uint64_t* figure : {&holding.amount.count, &holding.amount.bytes})
      *figure = static_cast<uint64_t>(scale * static_cast<double>(*figure));
  }
  blame.Accuse(finding, blame.Holders(resources::kHeap, holdings, Order::kByBytes));
  facts.freed = static_cast<uint64_t>(scale * freed);
  return facts;
}

std::optional<Finding> DiagnoseIdleArenas(const Blame& blame, const MemoryHistory& history) {
  const Process& process = blame.process(history.id());
  const std::vector<Series::Point>& samples = process.memory.anonymous.points();
  const Time end = samples.back().time;
  const Time from = end - std::max((end - process.start) / kIdleShareOfLife, kLeastIdleTime);
  const HostSplit last = history.At(end);
  const Series& in_use = process.heap.in_use;
  uint64_t idle = std::min(history.At(from).retained,
                           Less(last.retained, Less(in_use.High(from, end), in_use.At(end))));
  for (const Series::Point& sample : samples) {
    if (sample.time >= from && idle >= kLeastRetained)
      idle = std::min(idle, history.At(sample.time).retained);
  }
  if (idle < std::max(kLeastRetained, last.total() / 2)) return std::nullopt;
  Finding finding = {.cause = &causes::kMallocRetained,
                     .severity = Severity::kWarning,
                     .split = PartsOf(last),
                     .time = from};
  const Retention retention = AccuseOfFreeing(blame, history, idle, end, finding);
  finding.facts.Set(IdleArenas{retention, idle, last.total(), end - from});
  return finding;
}

}  // namespace gputrace
