// Who is to blame for a GPU's out-of-memory error, once its cause is chosen.
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/facts.h"

namespace gputrace {
namespace {

Holding RequestOf(const Failure& failure) {
  return {.process = failure.process,
          .stack = failure.stack,
          .what = "request",
          .amount = {1, failure.size}};
}

std::vector<Holder> Culprits(const Blame& blame, const GpuEvidence& e, const Finding& finding) {
  const auto of = [&](ResourceId resource, const std::vector<Holding>& holdings) {
    return blame.Holders(resource, holdings, Order::kByBytes);
  };
  if (finding.Is(causes::kIdleCache) && !e.flushed())
    return of(resources::kGpuMemory, e.user.idle_segments);
  if (finding.Is(causes::kFragmentation)) return of(resources::kTensor, e.user.pinning);
  if (finding.Is(causes::kStrayRanks)) return of(resources::kContext, e.crowd());
  if (finding.Is(causes::kOversized) || finding.Is(causes::kMemoryFraction))
    return of(ResourceId(e.failure.resource), {RequestOf(e.failure)});
  if (!finding.Is(causes::kLiveMemory) && !finding.Is(causes::kOtherLibrary)) return {};
  const std::string& owner = finding.Is(causes::kLiveMemory) ? e.live_owner : e.library.owner;
  std::vector<Holder> holders = e.table.holders;
  std::erase_if(holders, [&](const Holder& holder) { return holder.owner != owner; });
  return holders;
}

Finding OnCard(const Blame& blame, const Failure& failure) {
  const GpuEvidence evidence(blame, failure);
  Finding finding = BeginGpuFinding(blame, failure, CauseOf(evidence));
  finding.card = evidence.table;
  finding.card->at_failure = true;
  finding.card->holders.clear();
  blame.Accuse(finding, Culprits(blame, evidence, finding));
  if (finding.Is(causes::kStrayRanks)) {
    for (const Holding& other : evidence.crowd()) blame.Involve(finding, other.process);
    finding.identity = {.number = evidence.scene.card};
  } else if (!finding.identity) {
    finding.identity = {.host = finding.Is(causes::kIdleCache) ? "" : evidence.table.host};
  }
  finding.identity->cause = finding.cause;
  finding.facts.Set(evidence);
  return finding;
}

Finding OnHost(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, causes::kHostSide);
  std::vector<Holding> holdings = failure.scene->holdings;
  const uint64_t held = TotalOf(holdings).bytes;
  if (failure.size > held) holdings.push_back(RequestOf(failure));
  finding.facts.Set(OutOfPinned{held});
  blame.Accuse(finding, blame.Holders(resources::kPinnedMemory, holdings, Order::kByBytes));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseGpuOom(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kGpuMemory)) {
    const ResourceId resource(failure->resource);
    if (failure->scene->card != nullptr) {
      findings.push_back(OnCard(blame, *failure));
    } else if (resource == resources::kPinnedMemory || resource == resources::kGpuHandle) {
      findings.push_back(OnHost(blame, *failure));
    } else {
      findings.push_back(BeginGpuFinding(blame, *failure, causes::kGpuUnexplained));
      findings.back().facts.Set(OutOfUnknownCard());
    }
  }
  return findings;
}

}  // namespace gputrace
