// Runs the diagnoses, and makes one finding of each root cause.
#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/growth/heap_growth.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/diagnose/marks.h"
#include "tools/diagnose/nccl/nccl.h"
#include "tools/diagnose/suppressions.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr std::array kDiagnoses = {
    DiagnoseFdExhaustion,   //
    DiagnoseShmExhaustion,  //
    DiagnoseShmLifetime,    //
    DiagnoseLimits,         //
    DiagnoseLeaks,          //
    DiagnoseHostGrowth,     //
    DiagnoseCopyOnWrite,    //
    DiagnoseHostOom,        //
    DiagnoseHeapGrowth,     //
    DiagnoseGpuOom,         //
    DiagnoseStrayContexts,  //
    DiagnoseApiErrors,      //
    DiagnoseNcclErrors,     //
    DiagnoseCollectives,    //
    DiagnoseNcclLeaks,      //
};

// Long enough for a DataLoader to pass a worker's error on, or to time out waiting for it.
constexpr Time kAftermath = 30 * kSecond;

bool IsExhaustion(const Finding& finding) {
  return finding.failure && !finding.Is(kinds::kShmLifetime);
}

bool SameSite(const Site& a, const Site& b) {
  return a.file == b.file && a.line == b.line && a.function == b.function;
}

// Whether `cause` already tells what `effect` would.
bool Explains(const Finding& cause, const Finding& effect) {
  if (!IsExhaustion(cause) || cause.severity < effect.severity) return false;
  if (effect.Is(causes::kSenderExited)) return cause.time <= effect.time;
  if (effect.Is(kinds::kApiError)) {
    return cause.Is(kinds::kGpuOom) && !effect.Is(causes::kNcclError) &&
           cause.time <= effect.time && cause.processes.contains(effect.failure->process);
  }
  if (effect.Is(kinds::kStrayContext)) return cause.Is(causes::kStrayRanks);
  if (!effect.Is(kinds::kLeak)) return false;
  const bool of_handles = effect.holders[0].what == effect.holders[0].resource->name;
  if (of_handles && !cause.Is(kinds::kGpuOom)) return false;
  return std::ranges::any_of(cause.holders, [&](const Holder& holder) {
    return SameSite(holder.site, effect.holders[0].site);
  });
}

// Segments that filled /dev/shm and were then left in it are one story, with one more line.
bool TellsOfOrphans(Finding& cause, const Finding& orphans) {
  if (!orphans.Is(causes::kOrphaned) || !cause.Is(kinds::kShmExhaustion) || cause.holders.empty() ||
      cause.severity < orphans.severity ||
      !SameSite(cause.holders[0].creator_site, orphans.holders[0].site)) {
    return false;
  }
  cause.evidence.push_back({orphans.summary + "."});
  return true;
}

// A helper thread or a worker that drops one batch and sends the next has recovered, and the job is
// still broken. The program's own thread was told of the error, and dealt with it.
bool MayHaveLostWork(const Blame& blame, const FailedCall& call) {
  return std::ranges::any_of(blame.ledger().failures, [&](const Failure& failure) {
    return failure.process == call.process && failure.time == call.time && !blame.WentOn(failure) &&
           (failure.thread != blame.process(call.process).pid || blame.IsWorker(call.process));
  });
}

void SuspectRecovered(const Blame& blame, std::vector<Finding>& findings) {
  if (std::ranges::count(findings, Severity::kError, &Finding::severity) > 0) return;
  for (Finding& finding : findings) {
    if (!IsExhaustion(finding) || !finding.Is(kinds::kShmExhaustion) ||
        finding.severity != Severity::kNote || !MayHaveLostWork(blame, *finding.failure))
      continue;
    const Ending& ending = blame.process(blame.RootOf(finding.failure->process)).ending;
    if (!ending.failed() || ending.time > finding.time + kAftermath) continue;
    finding.severity = Severity::kWarning;
    finding.evidence.push_back(
        {fmt::format("The same call worked again, but the job {} {} later: this may be why.",
                     Describe(ending), Duration(std::max<Time>(ending.time - finding.time, 0)))});
  }
}

}  // namespace

std::vector<Finding> Diagnose(const Blame& blame) {
  std::vector<Finding> all;
  for (const auto diagnose : kDiagnoses)
    std::ranges::move(diagnose(blame), std::back_inserter(all));
  SuspectRecovered(blame, all);
  MarkSuppressed(blame, all);
  FoldHeapGrowth(all);
  std::ranges::stable_sort(all, {}, [](const Finding& finding) {
    return std::tuple(-static_cast<int>(finding.severity), !IsExhaustion(finding), finding.time);
  });

  std::vector<Finding> folded;
  std::map<size_t, std::set<ProcessId>> others;
  for (Finding& finding : all) {
    const auto same = std::ranges::find_if(folded, [&](const Finding& first) {
      return first.Is(*finding.cause->kind) && first.identity == finding.identity &&
             first.suppressed_by == finding.suppressed_by &&
             (first.cause == finding.cause || IsExhaustion(first));
    });
    if (same != folded.end()) {
      const ProcessId teller =
          finding.failure ? finding.failure->process : *finding.processes.begin();
      if (!same->processes.contains(teller)) others[same - folded.begin()].insert(teller);
      same->processes.merge(finding.processes);
      same->ranks.merge(finding.ranks);
    } else if (!AddAsEffect(folded, finding, [&](Finding& cause) {
                 return Explains(cause, finding) || TellsOfOrphans(cause, finding);
               })) {
      folded.push_back(std::move(finding));
    }
  }
  for (const auto& [index, processes] : others) {
    folded[index].evidence.push_back(
        {fmt::format("The same happened in {}.", Count(processes.size(), "other process"))});
  }
  FoldHostMemory(folded);
  FoldNcclFindings(blame, folded);
  for (Finding& finding : folded) {
    AddGrowthPerMark(blame, finding);
    AddPhase(blame, finding);
  }
  return folded;
}

}  // namespace gputrace
