// Host memory that kept growing outside the heap in use, and what malloc keeps of it.
#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/facts.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_retention.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

using Sort = MemoryHistory::Sort;

// Most processes of a job are too small to look into.
constexpr uint64_t kLeastMemory = 64 << 20;
// Growth that is slight beside the process is a warning only if it soon meets a limit.
constexpr uint64_t kSlightShare = 10;
constexpr Time kSoon = 7 * 24 * 3600 * kSecond;
// A rate this much above the process's own needs saying whose it is.
constexpr double kWithOthers = 1.1;
// What is left over when the parts are taken from the total has the errors of them all.
constexpr uint64_t kLeastLeftOverShare = 4;

class GrowthDiagnosis {
 public:
  GrowthDiagnosis(const Blame& blame, ProcessId id)
      : blame_(blame),
        id_(id),
        process_(blame.process(id)),
        history_(blame, id),
        work_(WorkOf(blame, id)) {
    work_.end = process_.memory.anonymous.points().back().time;
    const Time earliest = std::max(history_.imports_done(), blame.ledger().stretch.from);
    for (const Series::Point& point : process_.memory.anonymous.points()) {
      if (point.time < earliest) continue;
      const Time start = splits_.empty() ? point.time : splits_[0].first;
      splits_.emplace_back(point.time, history_.Between(start, point.time));
    }
  }

  std::vector<Finding> Run() {
    OfMappings(&HostSplit::python, causes::kMapped, {Sort::kPython});
    OfMappings(&HostSplit::mapped, causes::kMapped, {Sort::kMapped});
    OfMappings(&HostSplit::pinned, causes::kPinned, {Sort::kPinned});
    OfMappings(&HostSplit::shared, causes::kShared,
               {Sort::kSegment, Sort::kSharedMapping, Sort::kFile});
    if (const auto rise = LeftOverRise(&HostSplit::retained)) {
      Add(causes::kMallocRetained, resources::kHeap, *rise);
    } else if (auto idle = DiagnoseIdleArenas(blame_, history_)) {
      findings_.push_back(std::move(*idle));
    }
    if (const auto rise = LeftOverRise(&HostSplit::unexplained)) Unexplained(*rise);
    return std::move(findings_);
  }

 private:
  std::optional<Growth> RiseOf(uint64_t HostSplit::* part) const {
    Floors levels;
    levels.reserve(splits_.size());
    for (const auto& [time, split] : splits_) levels.push_back({time, split.*part});
    const Growth growth = JudgeGrowth(levels, work_, LeastHeapGrowth({}));
    if (!growth.growing() || growth.gain < kLeastMemory) return std::nullopt;
    return growth;
  }

  std::optional<Growth> LeftOverRise(uint64_t HostSplit::* part) const {
    const auto rise = RiseOf(part);
    if (!rise) return std::nullopt;
    const HostSplit split = history_.Between(rise->from, rise->to);
    return split.*part > split.total() / kLeastLeftOverShare ? rise : std::nullopt;
  }

  void OfMappings(uint64_t HostSplit::* part, const Cause& cause,
                  std::initializer_list<Sort> sorts) {
    const auto rise = RiseOf(part);
    if (!rise) return;
    for (const Sort sort : sorts) {
      const std::vector<Holding> gains = history_.Gains(sort, rise->from, rise->to);
      // Imports, or stacks that come and go, may have made most of it.
      if (TotalOf(gains).bytes < rise->gain / 2) continue;
      return Add(cause,
                 sort == Sort::kPinned    ? resources::kPinnedMemory
                 : sort == Sort::kSegment ? resources::kShm
                                          : resources::kMapping,
                 *rise, gains);
    }
  }

  void Add(const Cause& cause, ResourceId resource, const Growth& rise,
           const std::vector<Holding>& gains = {}) {
    const auto most = std::ranges::max_element(
        gains, {}, [](const Holding& holding) { return holding.amount.bytes; });
    const Suspect suspect = {.process = id_,
                             .resource = resources::kMapping,
                             .stack = most != gains.end() ? most->stack : 0,
                             .growth = rise,
                             .held = {TotalOf(gains).count, rise.gain},
                             .all_gained = rise.gain};
    const Excuse excuse = ExcuseFor(blame_, suspect);
    const auto severity = SeverityOf(blame_, suspect, excuse);
    if (!severity || (excuse != Excuse::kNone && gains.empty())) return;
    Finding& finding =
        findings_.emplace_back(Finding{.cause = &cause, .severity = *severity, .time = rise.from});
    HostGrowth facts = {.rise = {id_, {0, rise.gain}, rise.span(), excuse},
                        .held = TotalOf(gains).bytes,
                        .sees_whole_heap = history_.SeesWholeHeap()};
    blame_.Involve(finding, id_);
    if (!gains.empty()) blame_.Accuse(finding, blame_.Holders(resource, gains, Order::kByBytes));
    if (finding.Is(causes::kMallocRetained))
      facts.retention = AccuseOfFreeing(blame_, history_, rise.gain, rise.to, finding);
    if (finding.Is(causes::kHostUnexplained)) finding.identity = {.resource = resource};
    if (excuse == Excuse::kNone) Foresee(resource, rise, finding, facts.rise);
    finding.facts.Set(facts);
  }

  void Foresee(ResourceId resource, const Growth& rise, Finding& finding, Rise& facts) const {
    facts.split = GainOfHost(blame_, id_, rise.from, rise.to);
    finding.split = PartsOf(facts.split);
    const Forecast& forecast = finding.forecast.emplace(
        WithinSight(HostForecast(blame_, id_, resource, rise.gain, rise.from, rise.to)));
    const bool slight = rise.gain < history_.At(rise.to).total() / kSlightShare &&
                        forecast.TimeLeft().value_or(INT64_MAX) > kSoon;
    if (slight) finding.severity = Severity::kNote;
    facts.with_others = forecast.per_second * static_cast<double>(rise.span()) >
                        kWithOthers * kSecond * static_cast<double>(rise.gain);
  }

  void Unexplained(const Growth& rise) {
    // Managed memory moves to the host, and some GPUs have no memory but the host's.
    for (ResourceId resource : {resources::kGpuMemory, resources::kManagedMemory}) {
      const Account* account = FindAccount(process_, resource);
      if (account != nullptr && account->peak.bytes >= rise.gain / 2 &&
          std::ranges::any_of(account->tallies, [&](const Tally& tally) {
            return tally.course.Highest().bytes > tally.course.At(rise.from).bytes;
          })) {
        return;
      }
    }
    Add(causes::kHostUnexplained, resources::kHostMemory, rise);
  }

  const Blame& blame_;
  ProcessId id_;
  const Process& process_;
  MemoryHistory history_;
  Work work_;
  std::vector<std::pair<Time, HostSplit>> splits_;
  std::vector<Finding> findings_;
};

bool IsWorthALook(const Process& process) {
  const ProcessMemory& memory = process.memory;
  // Lost releases would pass for growth.
  if (memory.anonymous.empty() || process.lost_records + process.damaged_bytes != 0) return false;
  const Time end = memory.anonymous.points().back().time;
  uint64_t most =
      Less(memory.anonymous.High(0, end), memory.inherited) + memory.shared.High(0, end);
  for (const MemorySource& source : memory.sources) {
    if (ResourceId(source.resource) != resources::kMapping) most += source.bytes.High(0, end);
  }
  return most >= kLeastMemory;
}

}  // namespace

std::vector<Finding> DiagnoseHostGrowth(const Blame& blame) {
  std::vector<Finding> findings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    if (IsWorthALook(blame.process(id)))
      std::ranges::move(GrowthDiagnosis(blame, id).Run(), std::back_inserter(findings));
  }
  return findings;
}

}  // namespace gputrace
