// Host memory that kept growing outside the heap in use, and what malloc keeps of it.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/excuses.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_retention.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/text.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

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
    if (const auto rise = RiseOf(&HostSplit::python)) Python(*rise);
    if (const auto rise = RiseOf(&HostSplit::mapped)) Mapped(*rise);
    if (const auto rise = RiseOf(&HostSplit::pinned)) Pinned(*rise);
    if (const auto rise = RiseOf(&HostSplit::shared)) Shared(*rise);
    if (const auto rise = LeftOverRise(&HostSplit::retained)) {
      Retained(*rise);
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

  // Nothing if it is not worth a word.
  Finding* Begin(const Cause& cause, std::string_view what, const Growth& rise,
                 const std::vector<Holding>& gains = {}) {
    const auto most = std::ranges::max_element(
        gains, {}, [](const Holding& holding) { return holding.amount.bytes; });
    const Suspect suspect = {id_,
                             resources::kMapping,
                             most != gains.end() ? most->stack : 0,
                             rise,
                             {TotalOf(gains).count, rise.gain},
                             0,
                             rise.gain};
    excuse_ = ExcuseFor(blame_, suspect);
    const auto severity = SeverityOf(blame_, suspect, excuse_);
    const bool excused = excuse_ != Excuse::kNone;
    if (!severity || (excused && gains.empty())) return nullptr;
    return &findings_.emplace_back(Finding{
        .cause = &cause,
        .severity = *severity,
        .summary =
            fmt::format("{}: {} {} in {} ({})",
                        excused ? "For a while host memory grew" : "Host memory keeps growing",
                        Bytes(rise.gain), what, Duration(rise.to - rise.from), blame_.Who(id_)),
        .time = rise.from});
  }

  // `lead` ends where the top holder's line follows.
  void Accuse(Finding& finding, ResourceId resource, const std::vector<Holding>& holdings,
              std::string_view lead) const {
    std::vector<Holder> holders = blame_.Holders(resource, holdings, Order::kByBytes);
    finding.evidence.push_back(
        {fmt::format("{} ({}) {}", Count(holders[0].amount.count, holders[0].what),
                     Bytes(holders[0].amount.bytes), lead),
         holders[0].site});
    AddRunnersUp(finding, holders, Order::kByBytes, TotalOf(holdings).bytes);
    blame_.Accuse(finding, std::move(holders));
  }

  void Conclude(Finding& finding, ResourceId resource, const Growth& rise) const {
    blame_.Involve(finding, id_);
    if (excuse_ != Excuse::kNone)
      return finding.evidence.push_back({std::string(Describe(excuse_))});
    AddHostSplit(blame_, finding, id_, rise.from, rise.to);
    const Forecast forecast =
        HostForecast(blame_.ledger(), id_, resource, rise.gain, rise.from, rise.to);
    const bool with_others = forecast.per_second * static_cast<double>(rise.to - rise.from) >
                             kWithOthers * kSecond * static_cast<double>(rise.gain);
    Foresee(finding, forecast, with_others ? "With its other processes, the job" : "It");
    const bool slight = rise.gain < history_.At(rise.to).total() / kSlightShare &&
                        finding.forecast->TimeLeft().value_or(INT64_MAX) > kSoon;
    if (slight) finding.severity = Severity::kNote;
  }

  // Nothing if imports, or stacks that come and go, made most of it.
  std::optional<std::vector<Holding>> Gains(Sort sort, const Growth& rise) const {
    std::vector<Holding> holdings = history_.Gains(sort, rise.from, rise.to);
    return TotalOf(holdings).bytes >= rise.gain / 2 ? std::optional(std::move(holdings))
                                                    : std::nullopt;
  }

  void Python(const Growth& rise) {
    const auto gains = Gains(Sort::kPython, rise);
    if (!gains) return;
    Finding* begun = Begin(causes::kMapped, "of small Python objects", rise, *gains);
    if (begun == nullptr) return;
    Finding& finding = *begun;
    Accuse(finding, resources::kMapping, *gains,
           "became necessary while this line was making objects");
    Conclude(finding, resources::kMapping, rise);
    finding.advice = {
        "Find the list, dict or cache that keeps objects from that line or near it, and bound it: "
        "deque(maxlen=N), a running sum, or a NumPy array. tracemalloc tells which objects they "
        "are."};
  }

  void Mapped(const Growth& rise) {
    const auto gains = Gains(Sort::kMapped, rise);
    if (!gains) return;
    Finding* begun = Begin(causes::kMapped, "of anonymous mappings", rise, *gains);
    if (begun == nullptr) return;
    Finding& finding = *begun;
    Accuse(finding, resources::kMapping, *gains, "piled up from");
    Conclude(finding, resources::kMapping, rise);
    const Holder& top = finding.holders[0];
    finding.advice = {
        top.owner == kUserOwner || blame_.OriginOf(top.stack).direct
            ? "Unmap each one when you are done with it, or reuse one."
            : fmt::format("{} maps them itself: free what that line makes, or bound that library's "
                          "pool or cache.",
                          top.owner)};
  }

  void Pinned(const Growth& rise) {
    const auto gains = Gains(Sort::kPinned, rise);
    if (!gains) return;
    Finding* begun = Begin(causes::kPinned, "of pinned memory", rise, *gains);
    if (begun == nullptr) return;
    Finding& finding = *begun;
    Accuse(finding, resources::kPinnedMemory, *gains, "piled up from");
    finding.evidence.push_back(
        {"Pinned memory is the host's, not the GPU's, and cannot be swapped."});
    Conclude(finding, resources::kPinnedMemory, rise);
    finding.advice = {
        finding.holders[0].owner == kPyTorch
            ? "Do not keep pinned tensors: copy into one pinned buffer that you reuse. PyTorch "
              "also caches a freed block of each size, so pad batches to a few sizes, or set "
              "pin_memory=False."
            : "Free each block with cudaFreeHost when you are done with it, or reuse one."};
  }

  void Shared(const Growth& rise) {
    for (const Sort sort : {Sort::kSegment, Sort::kSharedMapping, Sort::kFile}) {
      const auto gains = Gains(sort, rise);
      if (!gains) continue;
      ResourceId resource = sort == Sort::kSegment ? resources::kShm : resources::kMapping;
      Finding* begun = Begin(causes::kShared, "of shared memory", rise, *gains);
      if (begun == nullptr) return;
      Finding& finding = *begun;
      Accuse(finding, resource, *gains, "piled up from");
      finding.evidence.push_back(
          {"Shared memory is RAM, and counts against the job's limit once, however many map it."});
      Conclude(finding, resource, rise);
      finding.advice = {finding.holders[0].what == kSharedTensor
                            ? "Keep only what you need of each batch, as tensor.clone() or "
                              "tensor.tolist(), and not the shared tensor itself."
                        : sort == Sort::kSegment
                            ? "Close and unlink each segment when you are done with it."
                            : "Close each mapping when you are done with it, or reuse one."};
      return;
    }
  }

  void Retained(const Growth& rise) {
    Finding* begun = Begin(causes::kMallocRetained, "freed but kept by malloc", rise);
    if (begun == nullptr) return;
    Finding& finding = *begun;
    ExplainRetention(blame_, history_, rise.gain, rise.to, finding);
    Conclude(finding, resources::kHeap, rise);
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
    Finding* begun = Begin(causes::kHostUnexplained, "that the trace cannot explain", rise);
    if (begun == nullptr) return;
    Finding& finding = *begun;
    const Heap& heap = process_.heap;
    if (history_.SeesWholeHeap()) {
      finding.evidence.push_back(
          {"It is in neither the heap nor a traced mapping. Thread stacks, a driver, direct system "
           "calls and writes to a privately mapped file all grow unseen."});
      finding.advice = {"Compare two copies of /proc/PID/smaps, some minutes apart."};
    } else {
      finding.evidence.push_back(
          {fmt::format("The heap {}, so what is in use cannot be told from what malloc keeps.",
                       heap.interval == 0 ? "was not sampled" : "could not all be seen")});
      finding.advice = {heap.interval == 0
                            ? "Run it again without GPUTRACE_HEAP=off."
                            : "Trace it from its start, with gputrace first in LD_PRELOAD."};
    }
    finding.identity = {.resource = resources::kHostMemory};
    Conclude(finding, resources::kHostMemory, rise);
  }

  const Blame& blame_;
  ProcessId id_;
  const Process& process_;
  MemoryHistory history_;
  Work work_;
  std::vector<std::pair<Time, HostSplit>> splits_;
  std::vector<Finding> findings_;
  Excuse excuse_ = Excuse::kNone;  // Of the last of those.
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
