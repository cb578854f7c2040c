// Handles of cuDNN and cuBLAS that were destroyed when they were not there to destroy.

#include <algorithm>
#include <csignal>

#include "tools/diagnose/gpu/facts.h"

namespace gputrace {
namespace {

using Kind = Misuse::Kind;

// malloc aborts at once on most double frees, and a damaged heap is usually met soon after.
constexpr Time kMisuseAftermath = 10 * kSecond;

bool OfCudnn(const Misuse& misuse) {
  return ResourceId(misuse.resource)->provider == Resource::Provider::kCudnn;
}

bool Crashed(const Process& process, const Misuse& misuse) {
  const Ending& ending = process.ending;
  return ending.how == Ending::How::kSignalled &&
         ending.time < misuse.last_time + kMisuseAftermath &&
         (ending.code == SIGABRT || ending.code == SIGSEGV || ending.code == SIGBUS);
}

bool IsCertain(const Blame& blame, const Process& process, const Misuse& misuse) {
  // The creation may be among what was lost.
  if (!process.whole()) return false;
  // The library's own calls reach the hooks only in part.
  if (blame.OriginOf(misuse.stack).owner == (OfCudnn(misuse) ? kCudnnOwner : kCublasOwner))
    return false;
  return misuse.kind != Kind::kUnknown || (!process.forked && !process.began_mid_life);
}

bool CreatedAny(const Process& process, Resource::Provider library) {
  return std::ranges::any_of(AccountsOf(process), [&](const auto& entry) {
    return entry.first->provider == library && entry.second.acquired != 0;
  });
}

Finding JudgeMisuse(const Blame& blame, ProcessId id, const Misuse& misuse) {
  const Process& process = blame.process(id);
  const Site site = blame.SiteOf({id, misuse.stack});
  static constexpr std::array kErrors = {"destroyed-twice", "wrong-type", "unknown-handle"};
  const HandleMisuse facts = {
      misuse,
      misuse.kind == Kind::kUnknown && !CreatedAny(process, ResourceId(misuse.resource)->provider),
      Crashed(process, misuse)};
  Finding finding = {
      .cause = OfCudnn(misuse) ? &causes::kCudnnError : &causes::kCublasError,
      .severity = facts.crashed        ? Severity::kError
                  : facts.none_created ? Severity::kNote
                                       : Severity::kWarning,
      .failure = FailedCall{misuse.call, kErrors.at(static_cast<size_t>(misuse.kind)), id,
                            misuse.time, 0, fmt::format("{:#x}", misuse.key), site, misuse.stack},
      .time = misuse.time};
  finding.facts.Set(facts);
  finding.identity = {.site = SiteKey(site), .resource = ResourceId(misuse.resource)};
  blame.Involve(finding, id);
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseHandleMisuse(const Blame& blame) {
  std::vector<Finding> findings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    for (const Misuse& misuse : blame.process(id).misuses) {
      if (IsCertain(blame, blame.process(id), misuse))
        findings.push_back(JudgeMisuse(blame, id, misuse));
    }
  }
  return findings;
}

}  // namespace gputrace
