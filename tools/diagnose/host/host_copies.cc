// Forked workers that copy their parent's pages. That levels off once all are copied, and by then
// the job holds its data once more for each worker.
#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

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

void AddForecast(const Blame& blame, const Crowd& peak, const Series& totals, Finding& finding) {
  const Floors floors = SampledFloors(totals);
  uint64_t most = 0;
  for (const auto& [id, copied] : peak.copied) most += blame.process(id).memory.inherited;
  const Growth rise =
      JudgeGrowth(floors, {floors.front().time, floors.back().time}, 2 * kOrdinaryCopies);
  if (!rise.lasting()) return;
  Forecast forecast = HostForecast(blame.ledger(), peak.copied.begin()->first,
                                   resources::kHostMemory, rise.gain, rise.from, rise.to);
  if (Less(most, peak.total) < Less(forecast.limit, forecast.level)) forecast.limit = 0;
  Foresee(finding, std::move(forecast));
  finding.evidence.push_back({fmt::format(
      "It stops at {} at the latest, when they have copied everything.", Bytes(most))});
}

void Explain(const Blame& blame, ProcessId parent, const std::vector<ProcessId>& workers,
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

  const bool one = peak.copied.size() == 1;
  Finding finding = {
      .cause = &causes::kCopyOnWrite,
      .summary = fmt::format("{} copied {} of {} parent's memory ({})",
                             Count(peak.copied.size(), "forked worker"), Bytes(peak.total),
                             one ? "its" : "their", blame.Who(parent)),
      .time = std::max(forked, blame.ledger().stretch.from)};
  std::vector<Holding> holdings;
  for (const auto& [id, copied] : peak.copied) {
    holdings.push_back({.process = id,
                        .stack = blame.process(id).started_by,
                        .what = kCopiedMemory,
                        .amount = {1, copied}});
    blame.Involve(finding, id);
  }
  std::vector<Holder> holders = blame.Holders(resources::kHostMemory, holdings, Order::kByBytes);
  finding.evidence.push_back(
      {fmt::format("{} came to own {} of the {} that it shared at first. {} started at",
                   one ? "It" : "Each", Bytes(each),
                   Bytes(blame.process(holders[0].process).memory.inherited),
                   one ? "It was" : "They were"),
       holders[0].site});

  const std::vector<Holder> objects =
      blame.Holders(resources::kHostMemory, history.SmallObjects(forked, built), Order::kByBytes);
  const uint64_t object_bytes = TotalOf(objects).bytes;
  const bool of_objects = blame.process(parent).python_version != 0 && !objects.empty() &&
                          object_bytes >= (each - ordinary) / 2;
  if (of_objects) {
    finding.evidence.push_back(
        {fmt::format("Reading a Python object writes its reference count, which copies its page. "
                     "The parent has {} of small objects, {} of them from",
                     Bytes(object_bytes), Percent(objects[0].amount.bytes, object_bytes)),
         objects[0].site});
    finding.advice = {
        "Keep that data in a NumPy array, a tensor or an Arrow table (not dtype=object), in place "
        "of a list or dict. Until then, use fewer workers."};
  } else {
    finding.advice = {
        "Have workers only read what they inherit: write results to new buffers, or put what they "
        "must change in shared memory. Or start them before the data is loaded."};
  }
  finding.evidence.push_back(
      {"It is no leak, and no process's RSS shows it: a page counts there whether shared or "
       "copied."});
  AddForecast(blame, peak, totals, finding);

  const bool wasteful = of_objects || (!one && peak.total >= kLeastPlainTotal);
  const bool slight =
      peak.total < blame.process(parent).memory.anonymous.At(peak.time) / kSlightCopyShare;
  finding.severity = wasteful && !slight ? Severity::kWarning : Severity::kNote;
  blame.Accuse(finding, std::move(holders));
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
  for (const auto& [key, workers] : crews) Explain(blame, key.first, workers, findings);
  return findings;
}

}  // namespace gputrace
