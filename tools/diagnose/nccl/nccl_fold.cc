// One root cause can show as a refused call, as NCCL's error on every rank, and as a mismatch.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"

namespace gputrace {
namespace {

// A rank that raises prints, unwinds and exits within this.
constexpr Time kPeerAftermath = 60 * kSecond;

bool IsNcclError(const Finding& finding) { return finding.Is(causes::kNcclError); }

// The finding may lead with an earlier call that failed in the same way.
bool LiesBeneath(const Finding& lower, const Finding& error) {
  return lower.failure && lower.processes.contains(error.failure->process) &&
         error.failure->name.ends_with(": " + lower.failure->error);
}

// Whether `cause` is a failure of one of the processes that `effect` blames, or of its workers.
bool Befell(const Blame& blame, const Finding& cause, const Finding& effect) {
  const auto blamed = [&](std::optional<ProcessId> id) {
    while (id && !effect.processes.contains(*id)) id = blame.process(*id).parent;
    return id.has_value();
  };
  return (cause.failure || cause.Is(kinds::kHostOom)) && !cause.Is(*effect.cause->kind) &&
         std::ranges::any_of(cause.processes, blamed);
}

// Returns whether `cause` now tells what `effect` would.
bool Absorb(const Blame& blame, Finding& cause, const Finding& effect) {
  // Leaked communicators take their memory, segments and sockets with them, and the threads with
  // which PyTorch watches each.
  if (effect.Is(kinds::kLeak)) {
    if (!cause.Is(kinds::kLeak) || cause.holders.empty() || effect.holders.empty()) return false;
    const Holder& held = effect.holders[0];
    const bool theirs =
        held.owner == kNcclOwner || (held.owner == kPyTorch && IsThread(held.resource));
    return cause.holders[0].resource == resources::kNcclComm && theirs &&
           held.resource != resources::kNcclComm && cause.processes.contains(held.process);
  }
  if (IsNcclError(effect) && cause.Is(kinds::kMismatch)) {
    const bool of_peers =
        effect.failure->error == NcclStatusName(kNcclRemote) ||
        (cause.Is(causes::kInit) || !cause.processes.contains(effect.failure->process));
    return cause.severity == Severity::kError && effect.failure->name.empty() && of_peers;
  }
  if (IsNcclError(cause) && effect.Is(kinds::kApiError) && effect.Is(causes::kCudaError)) {
    if (!LiesBeneath(effect, cause)) return false;
    if (!effect.advice.empty()) cause.advice = effect.advice;
    return true;
  }
  if (IsNcclError(effect)) {
    if (cause.Is(kinds::kApiError) || !LiesBeneath(cause, effect)) return false;
    // Another of NCCL's threads may have got what this one was refused, which is no recovery.
    if (cause.severity < effect.severity) {
      cause.severity = effect.severity;
      cause.summary.resize(cause.summary.rfind(')') + 1);
    }
    cause.evidence.push_back({fmt::format("NCCL reports this only as {}, from {}.",
                                          effect.failure->error, effect.failure->call)});
    return true;
  }
  if (!effect.Is(kinds::kMismatch) || cause.severity != Severity::kError ||
      !Befell(blame, cause, effect))
    return false;
  // A rank that is on its way out of an error also makes calls that no other does.
  const bool differs = !effect.Is(causes::kRankDied) && !effect.Is(causes::kMissingRank) &&
                       !effect.Is(causes::kInit);
  if (differs && cause.time > effect.time) return false;
  // It went on working long after that failure.
  if (cause.time + kPeerAftermath < effect.parting->last_progress) return false;
  if (cause.failure && cause.failure->error == NcclStatusName(kNcclRemote)) return false;
  if (effect.holders.size() < 2 || differs) {
    cause.evidence.push_back({"Then: " + effect.summary + "."});
    return true;
  }
  const size_t others = effect.parting->ranks[0] == effect.ranks ? 1 : 0;
  cause.evidence.push_back(
      {fmt::format("That left {} waiting in {}", Ranks(effect.parting->ranks[others]),
                   effect.holders[others].what),
       effect.holders[others].site});
  cause.parting = std::make_shared<Parting>(*effect.parting);
  cause.parting->ranks.clear();
  return true;
}

}  // namespace

void FoldNcclFindings(const Blame& blame, std::vector<Finding>& findings) {
  if (blame.ledger().nccl == nullptr) return;
  // A peer's error goes into the mismatch before that goes into its own cause.
  for (const FindingKind* kind : {&kinds::kApiError, &kinds::kMismatch, &kinds::kLeak}) {
    for (size_t effect = findings.size(); effect-- > 0;) {
      if (!findings[effect].Is(*kind)) continue;
      const bool told = AddAsEffect(findings, findings[effect], [&](Finding& cause) {
        return Absorb(blame, cause, findings[effect]);
      });
      if (told) findings.erase(findings.begin() + static_cast<ptrdiff_t>(effect));
    }
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
}

}  // namespace gputrace
