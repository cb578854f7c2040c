#include "tools/diagnose/gpu/step_need.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tools/diagnose/gpu/gpu_cause.h"
#include "tools/ledger/less.h"
#include "tools/ledger/stages.h"

namespace gputrace {
namespace {

using RemedyKind = Remedy::Kind;

// A cache is never packed tight, and an estimate is not exact.
constexpr double kUsableRoom = 0.92;
// If the rest of the pass is unknown, it is taken to need this many times what is known.
constexpr uint64_t kUnknownRest = 2;
// The backward pass of an operation has the gradients of its output and its input. Cross-entropy
// keeps one more copy of the logits.
constexpr uint64_t kGradientsOfLargest = 2;
constexpr uint64_t kCopiesOfLogits = 3;
// FSDP has gathered this layer and the next, and has the whole gradient of one.
constexpr uint64_t kLayersGathered = 3;
constexpr uint64_t kAssumedLayers = 8;
constexpr uint64_t kMostBatchParts = 1 << 16;
constexpr uint64_t kMostUnknownBatch = 256;
constexpr uint64_t kMostShards = 64;

// How many tensors like each parameter it keeps, and makes for a moment unless it is fused.
struct OptimizerCost {
  std::string_view family;
  uint64_t state;
  uint64_t temporaries;
};

constexpr auto kOptimizerCosts = std::to_array<OptimizerCost>({
    {"adam", 2, 1},
    {"adamw", 2, 1},
    {"adamax", 2, 1},
    {"nadam", 2, 1},
    {"radam", 2, 1},
    {"adadelta", 2, 2},
    {"adagrad", 1, 1},
    {"rmsprop", 1, 1},
    {"sgd", 0, 0},
});

class Estimator {
 public:
  Estimator(const Blame& blame, const GpuEvidence& evidence)
      : blame_(blame),
        e_(evidence),
        roles_(evidence.table.tensors),
        outline_(evidence.outline != nullptr ? *evidence.outline : ModelOutline()),
        stages_(blame.ledger().stacks),
        failing_(stages_.Of(evidence.failure.stack)) {}

  StepNeed Run() && {
    need_.parameters = roles_[TensorRole::kParameters];
    need_.rest =
        roles_[TensorRole::kKept] + roles_[TensorRole::kCommunication] + roles_[TensorRole::kOther];
    if (IsSpread()) {
      outline_.parameters = outline_.trained = outline_.layers = 0;
      outline_.layers_done.reset();
    }
    need_.layers = outline_.layers;
    need_.layer_parameters = outline_.layer_parameters;
    need_.batch = outline_.batch;
    need_.in_float32 = outline_.item_size == sizeof(float);
    need_.in_half = outline_.item_size == 2;
    if (failing_.stage == Stage::kModel) {
      // A model that is being moved is whole already. One that is being built is not.
      need_.loading = true;
      need_.at_least = outline_.parameters <= need_.parameters + e_.failure.size;
      need_.parameters = std::max(outline_.parameters, need_.parameters + e_.failure.size);
    } else if (e_.user.progress.has_model) {
      OfOptimizer();
      OfLastStep();
      need_.generating ? OfGeneration() : OfActivations();
    } else {
      need_.rest += e_.failure.size;
      need_.at_least = true;
    }
    return need_;
  }

 private:
  bool InOptimizer() const { return failing_.stage == Stage::kOptimizer && !failing_.backward; }

  // Over several cards, so that its outline is not of this one.
  bool IsSpread() const {
    return blame_.process(e_.user.process).cards.size() > 1 &&
           need_.parameters < outline_.parameters - outline_.parameters / 4;
  }

  void OfLastStep() {
    for (const Holding& holding : e_.tensors) {
      const Staging staging = stages_.Of(holding.stack);
      need_.generating |= staging.generates && holding.births.rises > 1 && need_.may_be_inference;
      if (holding.role == TensorRole::kKept && staging.model_call != 0 &&
          holding.births.first + 1 == e_.user.progress.step)
        need_.carried += holding.amount.bytes;
    }
    need_.rest = Less(need_.rest, need_.carried);
  }

  // Each layer replaces its part of the cache in turn, and nothing tells how many tokens will come.
  void OfGeneration() {
    need_.saved =
        std::exchange(need_.carried, 0) + roles_[TensorRole::kActivations] + e_.failure.size;
    need_.at_least = true;
  }

  uint64_t Outlived(TensorRole role) const {
    uint64_t bytes = 0;
    for (const TensorSort& sort : blame_.process(e_.user.process).training.outlived)
      bytes += sort.role == role ? sort.count * sort.size : 0;
    return bytes;
  }

  void OfOptimizer() {
    const StepState& state = e_.user.progress;
    need_.may_be_inference = !state.has_backward && outline_.optimizer.empty();
    need_.gradients = roles_[TensorRole::kGradients];
    if (!InOptimizer() && !need_.may_be_inference) {
      const bool seen_whole = state.step > 1 && Outlived(TensorRole::kGradients) != 0;
      const uint64_t whole = seen_whole              ? Outlived(TensorRole::kGradients)
                             : outline_.trained != 0 ? outline_.trained
                                                     : need_.parameters;
      need_.gradients = std::max(need_.gradients, std::min(whole, need_.parameters));
      if (!failing_.backward) need_.standing = roles_[TensorRole::kGradients];
    }

    need_.state = roles_[TensorRole::kOptimizer];
    need_.optimizer = outline_.optimizer;
    const std::string_view family =
        !outline_.optimizer.empty()
            ? outline_.family
            : OptimizerFamily(blame_.ledger().stacks.functions[OptimizerFunction()]);
    const auto cost = std::ranges::find(kOptimizerCosts, family, &OptimizerCost::family);
    if (InOptimizer()) need_.temporaries = TemporariesSoFar();
    need_.rest = Less(need_.rest, need_.temporaries);
    if (cost == kOptimizerCosts.end()) {
      if (InOptimizer()) need_.state += e_.failure.size;
      need_.at_least = InOptimizer();
      return;
    }
    const bool momentum = outline_.momentum || (InOptimizer() && cost->state == 0);
    // After its first step it has all that it needs, and knows best which parameters are trained.
    if (InOptimizer() || need_.state == 0)
      need_.state = std::max(need_.state, (cost->state + (momentum ? 1 : 0)) * need_.gradients);
    if (!outline_.lean)
      need_.temporaries = std::max(need_.temporaries, cost->temporaries * need_.gradients);
    need_.two_moments = family.starts_with("adam");
    need_.fusable = family == "adam" || family == "adamw";
  }

  uint32_t OptimizerFunction() {
    for (const Holding& holding : e_.tensors) {
      if (holding.role == TensorRole::kOptimizer && failing_.optimizer == 0)
        return stages_.Of(holding.stack).optimizer;
    }
    return failing_.optimizer;
  }

  uint64_t TemporariesSoFar() {
    uint64_t bytes = 0;
    for (const Holding& holding : e_.tensors) {
      if (holding.role == TensorRole::kOther &&
          stages_.Of(holding.stack).stage == Stage::kOptimizer)
        bytes += holding.amount.bytes;
    }
    return bytes;
  }

  // Each layer leaves the same tensors, so those that there are as many of as layers done are one
  // layer's, and the others come once.
  void OfActivations() {
    const uint64_t done = outline_.layers_done.value_or(0);
    const bool in_layers = outline_.layers_done && !failing_.backward;
    const uint64_t repeats = in_layers ? done : outline_.layers;
    std::map<std::pair<uint64_t, uint64_t>, std::pair<Amount, bool>> alike;
    uint64_t now = 0;
    uint64_t before = 0;
    for (const Holding& holding : e_.tensors) {
      if (holding.role != TensorRole::kActivations) continue;
      const Staging staging = stages_.Of(holding.stack);
      need_.checkpointed |= staging.checkpointed;
      for (const auto& [size, count] : holding.sizes) {
        const uint64_t rounded = size > 16 * kLargeTensor ? size / (2 * kLargeTensor) : 0;
        auto& [amount, softmax] = alike[{blame_.ledger().stacks.PathOf(holding.stack), rounded}];
        amount = {amount.count + count, amount.bytes + count * size};
        softmax = staging.softmax;
        need_.largest = std::max(need_.largest, size);
      }
      if (holding.births.earlier_size == 0) continue;
      now += holding.amount.count * holding.sizes.rbegin()->first;
      before += holding.amount.count * holding.births.earlier_size;
    }
    if (before != 0) need_.larger = static_cast<double>(now) / static_cast<double>(before);

    std::map<uint64_t, uint64_t> counts;  // By size. A layer's input has the commonest.
    for (const auto& [key, entry] : alike) {
      const auto& [amount, softmax] = entry;
      uint64_t bytes = amount.bytes;
      if (repeats != 0 && amount.count >= repeats) {
        const uint64_t each = amount.bytes / amount.count;
        const uint64_t in_layer =
            in_layers ? (amount.count + done) / (done + 1) : amount.count / repeats;
        need_.per_layer += in_layer * each;
        need_.layer_largest = std::max(need_.layer_largest, each);
        if (each > kLargeTensor) counts[each] += in_layer;
        if (in_layers) bytes = in_layer * each * outline_.layers;
      } else if (in_layers && done > 1 && amount.bytes / amount.count == need_.largest) {
        continue;  // The layer would have let go of it.
      }
      need_.saved += bytes;
      need_.softmax += softmax ? bytes : 0;
    }
    need_.softmax_halved = std::ranges::any_of(
        counts, [&](const auto& at) { return MayBeSameRequest(at.first, need_.largest / 2); });
    const auto common = std::ranges::max_element(counts, {}, [](auto& at) { return at.second; });
    need_.layer_input = outline_.layer_input != 0 ? outline_.layer_input
                        : common != counts.end()  ? common->first
                                                  : 0;
    if (InOptimizer()) return OfPassThatFitted();
    const uint64_t held = e_.live - roles_[TensorRole::kActivations];
    if (failing_.backward && e_.failure.size > Less(e_.user.progress.peak, held) &&
        e_.failure.size > 2 * need_.saved) {
      // No activation was as large, so it is for a parameter's gradient.
      need_.gradients = std::max(need_.gradients, roles_[TensorRole::kGradients] + e_.failure.size);
      return;
    }
    need_.largest = std::max(need_.largest, e_.failure.size);
    need_.checkpointed |= failing_.checkpointed;
    if (in_layers) {
      need_.logits = outline_.logits;
      need_.layer_largest = need_.largest;
      // With no graph, a layer leaves nothing to count.
      need_.at_least = done == 0 || need_.per_layer == 0;
      if (need_.at_least) need_.saved += e_.failure.size;
    } else if (failing_.backward) {
      const uint64_t most =
          std::max(need_.saved + e_.failure.size, Less(e_.user.progress.peak, held));
      need_.saved = Less(most, need_.largest);
    } else if (failing_.loss) {
      need_.logits = e_.failure.size;
      if (need_.largest == need_.logits) need_.saved = Less(need_.saved, LikeRequest());
    } else {
      need_.saved += e_.failure.size;
      need_.at_least = true;
    }
    if (need_.at_least) need_.largest = 0;
  }

  uint64_t LikeRequest() const {
    const bool has_one = std::ranges::any_of(e_.tensors, [&](const Holding& holding) {
      return holding.role == TensorRole::kActivations &&
             MayBeSameRequest(holding.sizes.rbegin()->first, e_.failure.size);
    });
    return has_one ? e_.failure.size : 0;
  }

  // The next one has the optimizer's state beside it. Its peak is known only if it was the step's.
  void OfPassThatFitted() {
    const uint64_t peak = e_.user.progress.peak;
    need_.saved =
        std::max(need_.saved,
                 peak > e_.live ? Less(peak, need_.parameters + need_.carried + need_.rest) : 0);
    need_.largest = 0;
  }

  const Blame& blame_;
  const GpuEvidence& e_;
  const TensorSplit& roles_;
  ModelOutline outline_;
  Stages stages_;
  Staging failing_;
  StepNeed need_;
};

// A softmax has its output and two gradients, and in float32 their product as well.
uint64_t LayersBackwardPeak(const StepNeed& need) {
  const uint64_t of_softmax =
      need.softmax == 0 ? 0 : (need.softmax_halved ? 3 : 4) * need.layer_largest;
  return std::max(need.per_layer + need.layer_largest, of_softmax);
}

void Apply(const Remedy& remedy, StepNeed& need) {
  const auto divide = [](uint64_t parts, std::initializer_list<uint64_t*> figures) {
    for (uint64_t* figure : figures) *figure /= parts;
  };
  switch (remedy.kind) {
    case RemedyKind::kFusedOptimizer:
      need.temporaries = 0;
      break;
    case RemedyKind::kSmallerBatch:
      divide(remedy.parts,
             {&need.saved, &need.largest, &need.logits, &need.softmax, &need.per_layer,
              &need.layer_largest, &need.layer_input, &need.carried});
      break;
    case RemedyKind::kCheckpointing:
      // The backward pass makes one layer's again, by when the logits are gone.
      need.saved = Less(need.saved, need.layers * need.per_layer) + need.layers * need.layer_input +
                   std::max(Less(LayersBackwardPeak(need), kCopiesOfLogits * need.logits),
                            need.logits == 0 ? need.largest : 0);
      need.largest = 0;
      break;
    case RemedyKind::kEightBitOptimizer:
      need.state /= need.in_half ? 2 : 4;
      need.temporaries = 0;
      break;
    case RemedyKind::kHalfPrecision:
      divide(2, {&need.parameters, &need.gradients, &need.state, &need.temporaries, &need.standing,
                 &need.saved, &need.per_layer, &need.layer_input, &need.layer_parameters,
                 &need.carried});
      need.saved += need.softmax;
      if (need.softmax == 0) divide(2, {&need.largest, &need.layer_largest});
      break;
    case RemedyKind::kSharding: {
      const uint64_t layer =
          need.layers != 0 ? need.layer_parameters : need.parameters / kAssumedLayers;
      const uint64_t outside = need.layers != 0 ? Less(need.parameters, need.layers * layer) : 0;
      divide(remedy.parts,
             {&need.parameters, &need.gradients, &need.state, &need.temporaries, &need.standing});
      need.saved += kLayersGathered * layer + 2 * outside;
      // In the backward pass, the shards of the gradients come while layers are still gathered.
      if (need.saved < need.gradients) need.standing = need.gradients;
      break;
    }
    case RemedyKind::kNoGrad:
      need = {
          .parameters = need.parameters,
          .carried = std::min(need.carried, std::max(need.logits, need.layer_input)),
          .rest = need.rest,
          .saved = std::max(need.layer_input + 2 * need.largest, need.layer_input + need.logits)};
      break;
  }
}

}  // namespace

StepNeed EstimateNeed(const Blame& blame, const GpuEvidence& evidence) {
  return Estimator(blame, evidence).Run();
}

uint64_t StepNeed::Peak(const std::vector<Remedy>& remedies) const {
  StepNeed with = *this;
  for (const Remedy& remedy : remedies) Apply(remedy, with);
  const uint64_t pass = with.standing + with.saved +
                        std::max(kGradientsOfLargest * with.largest, kCopiesOfLogits * with.logits);
  return with.parameters + with.state + with.carried + with.rest +
         std::max(pass, with.gradients + with.temporaries);
}

std::vector<Fit> StepNeed::FitsIn(uint64_t room) const {
  StepNeed worst = *this;
  if (at_least) (loading ? worst.parameters : worst.saved) *= kUnknownRest;
  const auto fits = [&](const std::vector<Remedy>& remedies) {
    return static_cast<double>(worst.Peak(remedies)) <= kUsableRoom * static_cast<double>(room) &&
           Peak(remedies) < Peak();
  };

  // Each list has one remedy in rising strength.
  std::vector<std::vector<Remedy>> ladders;
  const auto offer = [&](bool applies, RemedyKind kind, uint64_t most_parts = 1) {
    if (!applies) return;
    ladders.emplace_back();
    for (uint64_t parts = std::min<uint64_t>(most_parts, 2); parts <= most_parts; parts *= 2)
      ladders.back().push_back({kind, parts});
  };
  const bool counted = layers > 1 && per_layer != 0 && !at_least;
  offer(temporaries != 0 && fusable, RemedyKind::kFusedOptimizer);
  offer(saved != 0 && batch != 1, RemedyKind::kSmallerBatch,
        batch != 0 ? std::min(batch, kMostBatchParts) : kMostUnknownBatch);
  offer(counted && layer_input != 0 && !checkpointed && !may_be_inference,
        RemedyKind::kCheckpointing);
  offer(two_moments, RemedyKind::kEightBitOptimizer);
  offer(in_float32, RemedyKind::kHalfPrecision);
  offer(parameters != 0, RemedyKind::kSharding, kMostShards);

  std::vector<Fit> found;
  const auto climb = [&](std::vector<Remedy> remedies, const std::vector<Remedy>& ladder) {
    remedies.emplace_back();
    for (const Remedy& rung : ladder) {
      remedies.back() = rung;
      if (fits(remedies)) return found.push_back({remedies, Peak(remedies)});
    }
  };
  for (const auto& ladder : ladders) climb({}, ladder);
  for (size_t first = 0; first < ladders.size() && found.empty(); ++first) {
    for (size_t second = 0; second < ladders.size() && found.empty(); ++second) {
      if (ladders[first].size() == 1 && first != second) climb(ladders[first], ladders[second]);
    }
  }
  if (may_be_inference && counted) climb({}, {{RemedyKind::kNoGrad}});
  return found;
}

}  // namespace gputrace
