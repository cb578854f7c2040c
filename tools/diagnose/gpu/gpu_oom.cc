// Who is to blame for a GPU's out-of-memory error, once its cause is chosen.
#include <bit>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

Holding RequestOf(const Failure& failure) {
  return {.process = failure.process,
          .stack = failure.stack,
          .what = "request",
          .amount = {1, failure.size}};
}

// The part of the step that the first remedy makes smaller, or else its largest.
TensorRole RoleToBlame(const GpuEvidence& e, const StepReport& step) {
  const StepNeed& need = e.need;
  const TensorSplit& held = e.table.tensors;
  const TensorRole of_optimizer =
      held[TensorRole::kOptimizer] != 0 ? TensorRole::kOptimizer : TensorRole::kParameters;
  if (!step.fits.empty()) {
    switch (step.fits[0].remedies[0].kind) {
      case Remedy::Kind::kFusedOptimizer:
      case Remedy::Kind::kEightBitOptimizer:
        return of_optimizer;
      case Remedy::Kind::kSmallerBatch:
      case Remedy::Kind::kCheckpointing:
      case Remedy::Kind::kNoGrad:
        return TensorRole::kActivations;
      default:
        break;
    }
  }
  if (need.state > std::ranges::max(held.roles)) return of_optimizer;
  return static_cast<TensorRole>(std::ranges::max_element(held.roles) - held.roles.begin());
}

StepReport StepOf(const Blame& blame, const GpuEvidence& e) {
  const StepState& state = e.user.progress;
  const bool counted = !blame.process(e.user.process).training.steps_lost;
  StepReport step = {.number = counted && (state.has_model || e.pile) ? state.step : 0,
                     .room = e.room()};
  if (!e.pile) {
    step.needs = std::max(e.need.Peak(), e.live + e.failure.size);
    step.at_least = e.need.at_least;
    step.fits = e.need.FitsIn(step.room);
    return step;
  }
  step.leak_steps = e.pile->steps;
  step.at_least = step.leak_steps == 0;
  if (step.at_least) {
    step.needs = Less(e.live, e.pile->bytes());
    return step;
  }
  step.leak = e.pile->bytes() / step.leak_steps;
  const uint64_t most = std::max(state.last_peak + step.leak, e.live + e.failure.size);
  step.needs = Less(most, e.pile->bytes() * (e.pile->extended ? 2 : 1));
  return step;
}

// Those of the leak, or of the role to blame, come first.
std::vector<Holder> TensorCulprits(const Blame& blame, const GpuEvidence& e,
                                   const StepReport& step) {
  std::vector<Holder> holders = blame.Holders(resources::kTensor, e.tensors, Order::kByBytes);
  if (!e.pile) {
    const TensorRole role = RoleToBlame(e, step);
    std::ranges::stable_partition(holders,
                                  [&](const Holder& holder) { return holder.role == role; });
    return holders;
  }
  std::vector<Holding> others = e.tensors;
  std::erase_if(others, [&](const Holding& holding) {
    return std::ranges::any_of(e.pile->holdings, [&](const Holding& piled) {
      return std::tie(piled.stack, piled.births.first, piled.sizes) ==
             std::tie(holding.stack, holding.births.first, holding.sizes);
    });
  });
  holders = blame.Holders(resources::kTensor, e.pile->holdings, Order::kByBytes);
  std::ranges::move(blame.Holders(resources::kTensor, others, Order::kByBytes),
                    std::back_inserter(holders));
  return holders;
}

std::vector<Holder> Culprits(const Blame& blame, const GpuEvidence& e, const Finding& finding) {
  const auto of = [&](ResourceId resource, const std::vector<Holding>& holdings) {
    return blame.Holders(resource, holdings, Order::kByBytes);
  };
  if (finding.step) return TensorCulprits(blame, e, *finding.step);
  if (finding.Is(causes::kLeakedHandles)) return e.objects;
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
  if (finding.Is(causes::kLiveMemory) && !evidence.tensors.empty()) {
    finding.step = StepOf(blame, evidence);
    finding.pattern = evidence.pile ? Pattern::kLeak : Pattern::kWorkingSet;
  }
  if (finding.Is(causes::kLeakedHandles)) finding.pattern = Pattern::kLeak;
  if (finding.Is(causes::kOversized)) finding.pattern = Pattern::kWorkingSet;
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

// What the tensors in PyTorch's pinned blocks take, if a look saw them at the refusal.
uint64_t PinnedTensorsAt(const Blame& blame, const Failure& failure) {
  uint64_t bytes = 0;
  for (const Look& look : blame.process(failure.process).looks.all) {
    if (look.time < failure.time || bytes != 0) continue;
    for (const auto& [keeper, contents] : look.keepers) bytes += contents.pinned_tensors;
  }
  return bytes;
}

Finding OnHost(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, causes::kHostSide);
  std::vector<Holding> holdings = failure.scene->holdings;
  const uint64_t held = TotalOf(holdings).bytes;
  if (failure.size > held) holdings.push_back(RequestOf(failure));
  OutOfPinned facts = {.held = held};
  for (const Holding& holding : failure.scene->holdings) {
    const bool rounded = holding.amount.count != 0 &&
                         blame.OriginOf(holding.stack).owner == kPyTorch &&
                         std::has_single_bit(failure.size);
    facts.cached += rounded ? holding.amount.bytes : 0;
  }
  facts.in_tensors = PinnedTensorsAt(blame, failure);
  finding.facts.Set(facts);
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
      const bool limited = MayLackAddresses(blame, *failure);
      findings.push_back(BeginGpuFinding(
          blame, *failure, limited ? causes::kGpuAddresses : causes::kGpuUnexplained));
      findings.back().facts.Set(OutOfUnknownCard());
    }
  }
  return findings;
}

}  // namespace gputrace
