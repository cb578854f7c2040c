#include "tools/diagnose/diagnoses.h"

#include <algorithm>

#include "tools/diagnose/keepers/acquittal.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/marks.h"
#include "tools/diagnose/suppressions.h"
#include "tools/diagnose/text.h"

namespace gputrace {
namespace {

constexpr std::array kDiagnoses = {
    DiagnoseFdExhaustion,   DiagnoseShmExhaustion,  DiagnoseShmLifetime,   DiagnoseLimits,
    DiagnoseLeaks,          DiagnoseHostGrowth,     DiagnoseCopyOnWrite,   DiagnoseHostOom,
    DiagnoseHeapGrowth,     DiagnoseGpuOom,         DiagnoseStrayContexts, DiagnoseApiErrors,
    DiagnoseNcclErrors,     DiagnoseCollectives,    DiagnoseNcclLeaks,     DiagnoseHang,
    DiagnoseDiskExhaustion, DiagnoseStrayProcesses, DiagnoseOwnPools};

// Long enough for a DataLoader to pass a worker's error on, or to time out waiting for it.
constexpr Time kAftermath = 30 * kSecond;

// A helper thread or a worker that drops one batch and sends the next has recovered, and the job is
// still broken. The program's own thread was told of the error, and dealt with it.
bool MayHaveLostWork(const Blame& blame, const Failure& failure) {
  const Ending& job = blame.process(blame.RootOf(failure.process)).ending;
  return job.failed() && job.time <= failure.time + kAftermath && !blame.WentOn(failure) &&
         (failure.thread != blame.process(failure.process).pid || blame.IsWorker(failure.process));
}

void SuspectRecovered(const Blame& blame, std::vector<Finding>& findings) {
  if (std::ranges::count(findings, Severity::kError, &Finding::severity) > 0) return;
  for (Finding& finding : findings) {
    if (finding.Is(kinds::kShmExhaustion) && finding.severity == Severity::kNote &&
        MayHaveLostWork(blame, *finding.refusal)) {
      finding.severity = Severity::kWarning;
      finding.failure->sequel = Sequel::kSeemedToRecover;
    }
  }
}

// Where no judge has told, what ran out had leaked if its growth is among the effects.
void SettlePattern(Finding& finding) {
  const bool exhaustion = finding.Is(causes::kKilled) || finding.Is(causes::kFdBurst) ||
                          (finding.failure && finding.cause->piles_up);
  if (finding.pattern || !exhaustion) return;
  const bool grew = finding.Is(causes::kFdLeak) ||
                    std::ranges::any_of(finding.effects, [](const Finding& effect) {
                      return effect.cause->kind->grows && effect.mention != Mention::kHeapToo;
                    });
  // A leak of a few moments is beneath the judge of growth, so elsewhere its silence shows nothing.
  if (grew || finding.Is(causes::kFdBurst) || finding.Is(causes::kLiveMemory))
    finding.pattern = grew ? Pattern::kLeak : Pattern::kWorkingSet;
}

}  // namespace

std::vector<Finding> Diagnose(const Blame& blame) {
  std::vector<Finding> findings;
  for (const auto diagnose : kDiagnoses)
    std::ranges::move(diagnose(blame), std::back_inserter(findings));
  SuspectRecovered(blame, findings);
  for (Finding& finding : findings) AddKeepers(blame, finding);
  std::erase_if(findings, [&](Finding& finding) { return !SurvivesAcquittal(blame, finding); });
  MarkSuppressed(blame, findings);
  LinkFindings(blame, findings);
  for (Finding& finding : findings) {
    SettlePattern(finding);
    PutIntoWords(blame, finding);
    AddGrowthPerMark(blame, finding);
    AddPhase(blame, finding);
  }
  return findings;
}

}  // namespace gputrace
