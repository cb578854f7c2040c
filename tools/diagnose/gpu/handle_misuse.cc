#include "tools/diagnose/gpu/handle_misuse.h"

#include <algorithm>
#include <csignal>

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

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

Finding Explain(const Blame& blame, ProcessId id, const Misuse& misuse) {
  const Process& process = blame.process(id);
  const Site site = blame.SiteOf({id, misuse.stack});
  Finding finding = {.cause = OfCudnn(misuse) ? &causes::kCudnnError : &causes::kCublasError,
                     .severity = Severity::kWarning,
                     .evidence = {{"", site}},
                     .failure = FailedCall{.call = misuse.call,
                                           .process = id,
                                           .time = misuse.time,
                                           .name = fmt::format("{:#x}", misuse.key),
                                           .site = site,
                                           .stack = misuse.stack},
                     .time = misuse.time};
  const Site creator = blame.SiteOf({id, misuse.creator});
  std::string headline;
  if (misuse.kind == Kind::kDestroyedBefore) {
    finding.failure->error = "destroyed-twice";
    headline = fmt::format("A {} was destroyed twice, by {}", misuse.what, misuse.call);
    finding.evidence.push_back(
        {fmt::format("The last one at that address was destroyed {} before, and came from",
                     misuse.time - misuse.destroyed < kMillisecond
                         ? "just"
                         : Duration(misuse.time - misuse.destroyed)),
         creator});
    finding.advice = {
        "Give each handle one owner, and set it to null once it is destroyed. Look for a copied "
        "wrapper object, or a clean-up that runs on two paths."};
  } else if (misuse.kind == Kind::kOtherType) {
    finding.failure->error = "wrong-type";
    headline = fmt::format("{} was given a {}", misuse.call, misuse.what);
    finding.evidence.push_back({"That came from", creator});
    finding.advice = {"Destroy it with the function that matches the one that created it."};
  } else {
    finding.failure->error = "unknown-handle";
    headline = fmt::format("{} was given a handle that is not live", misuse.call);
    finding.evidence.push_back({fmt::format("{} was never created, or was destroyed long before.",
                                            finding.failure->name)});
    finding.advice = {
        "Check that its creation succeeded, that the variable is initialised, and that nothing "
        "else destroys it."};
    if (!CreatedAny(process, ResourceId(misuse.resource)->provider)) {
      finding.severity = Severity::kNote;
      finding.evidence.push_back(
          {"No creation at all was seen, so the process may make its handles out of sight."});
    }
  }
  finding.summary = fmt::format("{} ({}, {} in)", headline, blame.Who(id), Duration(misuse.time));
  if (misuse.repeats > 1)
    finding.evidence.push_back(
        {fmt::format("It happened {} there.", Count(misuse.repeats, "time"))});
  if (Crashed(process, misuse)) {
    finding.severity = Severity::kError;
    finding.evidence.push_back(
        {fmt::format("Soon after, the process {}.", Describe(process.ending))});
  } else if (finding.severity != Severity::kNote) {
    finding.evidence.push_back({"That can damage the heap, and crash the job anywhere later."});
  }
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
        findings.push_back(Explain(blame, id, misuse));
    }
  }
  return findings;
}

}  // namespace gputrace
