#include "tools/diagnose/gpu/pile.h"

#include <algorithm>

#include "tools/diagnose/growth/leak.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/ledger/less.h"
#include "tools/ledger/stages.h"

namespace gputrace {
namespace {

// A loop's variables keep what the last step made, and a prefetcher what the one before did.
constexpr uint64_t kLeastLeakySteps = 3;
// Less of the card than this is not why it is full, whatever the last request lacked.
constexpr uint64_t kLeastPileShare = 100;
// Without steps to go by, a pile must be this much of the live tensors.
constexpr uint64_t kUncountedPileShare = 3;

class PileSearch {
 public:
  PileSearch(const Blame& blame, const GpuEvidence& evidence)
      : blame_(blame),
        e_(evidence),
        state_(evidence.user.progress),
        stages_(blame.ledger().stacks) {}

  std::optional<TensorPile> Run() {
    if (IsUsersLayerLoop()) return std::nullopt;
    if (auto pile = BySteps()) return pile;
    if (auto pile = ByKeeper()) return pile;
    return ByGrowth();
  }

 private:
  uint64_t PathOf(const Holding& holding) const {
    return blame_.ledger().stacks.PathOf(holding.stack);
  }

  // Before the first backward pass, a loop over a model's layers looks like a loop over batches.
  bool IsUsersLayerLoop() const {
    return e_.outline != nullptr && e_.outline->called_singly && !state_.has_backward &&
           state_.step <= 2 * e_.outline->layers;
  }

  // A whole model may leak, but the steps of building the first are no steps.
  bool MayPile(const Holding& holding) const {
    return holding.role == TensorRole::kKept || (holding.role == TensorRole::kParameters &&
                                                 state_.has_model && holding.births.first != 0);
  }

  bool KeepsComing(const Births& births) const {
    if (births.steps < kLeastLeakySteps || births.queued) return false;
    const uint64_t usual_pause = (births.last - births.first) / (births.steps - 1);
    return Less(state_.step, births.last) <= 2 * usual_pause + 1;
  }

  // As they do under a warm-up of the sequence length. Random lengths set records too.
  bool StepsGrow() const {
    int64_t rising = 0;
    for (const Holding& holding : e_.tensors) {
      if (holding.role == TensorRole::kActivations && holding.births.earlier_size != 0 &&
          stages_.Of(holding.stack).model_call != 0) {
        const bool at_most = holding.sizes.rbegin()->first >= holding.births.earlier_size;
        rising += at_most && holding.births.rises >= kLeastLeakySteps ? 1 : -1;
      }
    }
    return rising > 0;
  }

  bool IsExtended(const Holding& holding) const {
    const Births& births = holding.births;
    return births.rises >= kLeastLeakySteps && births.first != 0 &&
           births.steps < kLeastLeakySteps && Less(state_.step, births.last) <= 1 &&
           holding.sizes.rbegin()->first >= births.earlier_size &&
           !stages_.Of(holding.stack).generates && holding.role != TensorRole::kGradients;
  }

  std::optional<TensorPile> BySteps() const {
    std::map<uint64_t, const Holding*> piling;
    for (const Holding& holding : e_.tensors) {
      if (MayPile(holding) && KeepsComing(holding.births)) piling[PathOf(holding)] = &holding;
    }
    TensorPile many;
    TensorPile extended = {.extended = true};
    const bool steps_grow = StepsGrow();
    for (const Holding& holding : e_.tensors) {
      // The interpreter reaches a line by another route in its first few steps.
      const auto like = piling.find(PathOf(holding));
      const bool earlier = holding.births.first != 0 && holding.births.last != state_.step;
      if (like != piling.end() && earlier &&
          (MayPile(holding) || like->second->sizes.contains(holding.sizes.begin()->first))) {
        many.holdings.push_back(holding);
        many.steps = std::max(many.steps, Less(state_.step, holding.births.first));
      } else if (!steps_grow && IsExtended(holding)) {
        extended.holdings.push_back(holding);
        extended.steps = std::max(extended.steps, holding.births.rises + 2);
      }
    }
    TensorPile& pile = many.bytes() >= extended.bytes() ? many : extended;
    if (pile.steps == 0) return std::nullopt;
    // Each step also needs room for the next, larger one.
    const uint64_t weight = pile.bytes() * (pile.extended ? 2 : 1);
    const uint64_t beyond_others = Less(e_.live + e_.failure.size, state_.highest_peak);
    const bool counted = !blame_.process(e_.user.process).training.steps_lost;
    if (weight <
        std::max({e_.shortfall, counted ? beyond_others : 0, e_.table.capacity / kLeastPileShare}))
      return std::nullopt;
    if (!counted) pile.steps = 0;
    return pile;
  }

  std::optional<TensorPile> Uncounted(auto is_of_pile) const {
    TensorPile pile;
    std::ranges::copy_if(e_.tensors, std::back_inserter(pile.holdings),
                         [&](const Holding& holding) {
                           return holding.role != TensorRole::kParameters &&
                                  holding.role != TensorRole::kOptimizer && is_of_pile(holding);
                         });
    if (pile.bytes() < std::max(e_.shortfall, e_.live / kUncountedPileShare)) return std::nullopt;
    return pile;
  }

  // Calls of a model with nothing between them show no steps, but their keeper shows the leak.
  std::optional<TensorPile> ByKeeper() const {
    Finding probe = blame_.Begin(causes::kLiveMemory, e_.failure);
    probe.holders = blame_.Holders(resources::kTensor, e_.tensors, Order::kByBytes);
    probe.holders.resize(std::min<size_t>(probe.holders.size(), 1));
    AddKeepers(blame_, probe);
    if (probe.holders.empty() || probe.holders[0].kept_by == nullptr) return std::nullopt;
    const Holder& top = probe.holders[0];
    const inspect::Keeper& keeper = top.kept_by->keeper;
    const bool lost =
        keeper.how == inspect::How::kGarbage || keeper.how == inspect::How::kTraceback;
    const bool collected =
        keeper.users && keeper.length >= kLeastLeakySteps && top.kept_by->site &&
        top.role == TensorRole::kActivations && state_.step <= 1 && !state_.has_backward &&
        !top.kept_by->site->function.ends_with("forward") && SameSite(*top.kept_by->site, top.site);
    if ((!lost && !collected) || top.kept_by->share < top.amount.bytes / 2) return std::nullopt;
    return Uncounted([&](const Holding& holding) {
      return holding.role == top.role &&
             SameSite(blame_.SiteOf({holding.process, holding.stack}), top.site);
    });
  }

  // A loop that calls no model, in a job that has one, shows no steps either. Nor do folded records
  // of version 1. The activations of one long pass grow too, so they count only then.
  std::optional<TensorPile> ByGrowth() const {
    const bool lost = blame_.process(e_.user.process).training.steps_lost;
    if (!state_.has_model && !lost) return std::nullopt;
    std::set<uint64_t> growing;
    for (const Leak& leak : FindLeaks(blame_, e_.user.process, {})) {
      if (leak.resource != resources::kTensor || leak.excuse > Excuse::kBrief) continue;
      for (size_t i = 0; i < leak.holdings.size(); ++i) {
        const Staging staging = stages_.Of(leak.holdings[i].stack);
        const bool in_pass = staging.model_call != 0 || staging.backward;
        if (!in_pass || (lost && HadWholePasses())) growing.insert(PathOf(leak.holdings[i]));
      }
    }
    return Uncounted([&](const Holding& holding) { return growing.contains(PathOf(holding)); });
  }

  // One pass releases a few tensors for each that it keeps, and a loop of them far more.
  bool HadWholePasses() const {
    constexpr uint64_t kMostReleasesInPass = 4;
    const Account* account = FindAccount(blame_.process(e_.user.process), resources::kTensor);
    return account != nullptr && account->released > kMostReleasesInPass * account->peak.count;
  }

  const Blame& blame_;
  const GpuEvidence& e_;
  const StepState& state_;
  mutable Stages stages_;
};

}  // namespace

std::optional<TensorPile> FindPile(const Blame& blame, const GpuEvidence& evidence) {
  std::optional<TensorPile> pile = PileSearch(blame, evidence).Run();
  if (!pile) return pile;
  for (Holding& holding : pile->holdings) {
    if (holding.role != TensorRole::kParameters) holding.role = TensorRole::kKept;
  }
  return pile;
}

}  // namespace gputrace
