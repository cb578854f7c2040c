// Forked workers that copy their parent's pages. That levels off once all are copied, and by then
// the job holds its data once more for each worker.
#include <algorithm>
#include <map>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// Any worker copies this much of the interpreter, and with one garbage collection all the objects
// that imports made.
constexpr uint64_t kOrdinaryCopies = 32 << 20;
constexpr uint64_t kLeastTotal = 96 << 20;
// Beside a job ten times its size, it is not what to fix first.
constexpr uint64_t kSlightCopyShare = 10;
// One child that rewrites a buffer may be doing its job. Several, at this size, waste memory.
constexpr uint64_t kLeastPlainTotal = 256 << 20;

struct Crowd {
  Time time = 0;
  uint64_t total = 0;
  std::map<ProcessId, uint64_t> copied;
};

// The moment at which the workers that were running had copied the most.
Crowd LargestCrowd(const Blame& blame, const std::vector<ProcessId>& workers, Series& totals) {
  std::multimap<Time, std::pair<ProcessId, uint64_t>> changes;
  for (const ProcessId id : workers) {
    const ProcessMemory& memory = blame.process(id).memory;
    for (const Series::Point& point : memory.copied.points())
      changes.insert({point.time, {id, point.value}});
    changes.insert(
        {std::max(memory.last_sampled, memory.copied.points().back().time) + 1, {id, 0}});
  }
  Crowd peak;
  Crowd now;
  for (const auto& [time, change] : changes) {
    const auto [id, copied] = change;
    now.time = time;
    now.total += copied - std::exchange(now.copied[id], copied);
    if (copied == 0) now.copied.erase(id);
    if (copied != 0) totals.Add(time, now.total);
    if (now.total > peak.total && time >= blame.ledger().stretch.from) peak = now;
  }
  return peak;
}

// They can copy no more than `most`.
std::optional<Forecast> ForecastOf(const Blame& blame, const Crowd& peak, const Series& totals,
                                   uint64_t most) {
  const Floors floors = SampledFloors(totals);

  const Growth rise =
      JudgeGrowth(floors, {floors.front().time, floors.back().time}, 2 * kOrdinaryCopies);
  if (!rise.lasting()) return std::nullopt;
  Forecast forecast = HostForecast(blame, peak.copied.begin()->first, resources::kHostMemory,
                                   rise.gain, rise.from, rise.to);
  if (Less(most, peak.total) < Less(forecast.limit, forecast.level)) forecast.limit = 0;
  return WithinSight(std::move(forecast));
}

void JudgeCrew(const Blame& blame, ProcessId parent, const std::vector<ProcessId>& workers,
               std::vector<Finding>& findings) {
  Series totals;
  const Crowd peak = LargestCrowd(blame, workers, totals);
  if (peak.total < kLeastTotal) return;
  const uint64_t each = peak.total / peak.copied.size();
  const Time forked = blame.process(peak.copied.begin()->first).start;
  const MemoryHistory history(blame, parent);
  // The parent's last sample before the fork may be from long before it.
  const Time built = blame.process(peak.copied.begin()->first).memory.anonymous.points()[0].time;
  const uint64_t ordinary = kOrdinaryCopies + history.ImportedObjects(built);
  if (each < ordinary + kOrdinaryCopies) return;

  Copying facts = {parent, peak.copied.size(), peak.total};
  Finding finding = {.cause = &causes::kCopyOnWrite,
                     .time = std::max(forked, blame.ledger().stretch.from)};
  std::vector<Holding> holdings;
  for (const auto& [id, copied] : peak.copied) {
    holdings.push_back({.process = id,
                        .stack = blame.process(id).started_by,
                        .what = kCopiedMemory,
                        .amount = {1, copied}});
    blame.Involve(finding, id);
    facts.most += blame.process(id).memory.inherited;
  }

  const std::vector<Holder> objects =
      blame.Holders(resources::kHostMemory, history.SmallObjects(forked, built), Order::kByBytes);
  facts.object_bytes = TotalOf(objects).bytes;
  if (blame.process(parent).python_version != 0 && !objects.empty() &&
      facts.object_bytes >= (each - ordinary) / 2) {
    facts.objects = objects[0];
  }
  finding.forecast = ForecastOf(blame, peak, totals, facts.most);

  const bool wasteful = facts.objects || (facts.workers > 1 && peak.total >= kLeastPlainTotal);
  const bool slight =
      peak.total < blame.process(parent).memory.anonymous.At(peak.time) / kSlightCopyShare;
  finding.severity = wasteful && !slight ? Severity::kWarning : Severity::kNote;
  finding.facts.Set(std::move(facts));
  blame.Accuse(finding, blame.Holders(resources::kHostMemory, holdings, Order::kByBytes));
  findings.push_back(std::move(finding));
}

}  // namespace

std::vector<Finding> DiagnoseCopyOnWrite(const Blame& blame) {
  std::map<std::pair<ProcessId, std::string>, std::vector<ProcessId>> crews;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const Process& process = blame.process(id);
    if (!process.parent || process.memory.anonymous.empty() ||
        process.memory.copied.High(0, INT64_MAX) < kOrdinaryCopies) {
      continue;
    }
    crews[{*process.parent, SiteKey(blame.SiteOf({id, process.started_by}))}].push_back(id);
  }
  std::vector<Finding> findings;
  for (const auto& [key, workers] : crews) JudgeCrew(blame, key.first, workers, findings);
  return findings;
}

}  // namespace gputrace
