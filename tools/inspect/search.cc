#include "tools/inspect/search.h"

#include <algorithm>
#include <numeric>

#include "tools/inspect/evidence.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kSmallestShare = 500;  // One part in so many.
constexpr uint64_t kSamples = 15;

std::vector<uint64_t> SumUp(const Heap& heap, HitSource hits) {
  std::vector<uint64_t> weights(heap.nodes.size());
  hits([&](const Hit& hit) { weights[hit.node] += hit.weight; });
  for (NodeId id = heap.nodes.size() - 1; id > kRootNode; --id) {
    if (weights[id] == 0) continue;
    // A node that has moved can have later ancestors, which have passed their own sums on already.
    NodeId above = id;
    do {
      above = heap.nodes[above].parent;
      weights[above] += weights[id];
    } while (above > id);
  }
  return weights;
}

// What native code holds is worth a name only if it is a pile.
bool IsNativeCodes(const Candidate& candidate) {
  return candidate.unnamed && candidate.frame == 0 && candidate.length.value_or(0) < kSmallestCrowd;
}

// Takes hits at even steps of their weight.
class Sampler {
 public:
  void Count(const Hit& hit) { weight += hit.weight; }

  void Offer(const Hit& hit) {
    passed_ += hit.weight;
    const uint64_t step = std::max<uint64_t>(weight / kSamples, 1);
    while (samples.size() < kSamples && passed_ > samples.size() * step + step / 2)
      samples.push_back(hit);
  }

  uint64_t weight = 0;
  std::vector<Hit> samples;

 private:
  uint64_t passed_ = 0;
};

}  // namespace

Search::Search(ObjectReader& reader, const Roots& roots, const Heap& heap, HitSource hits,
               size_t most) {
  Descent descent;
  uint64_t least = 1;
  {
    const std::vector<uint64_t> weights = SumUp(heap, hits);
    least = std::max<uint64_t>(weights[kRootNode] / kSmallestShare, 1);
    reader.Forget();
    descent = Descend(reader, roots, heap, weights, least);
  }
  AssignOwners(heap, descent);
  places_.resize(descent.candidates.size());

  std::vector<Sampler> samplers(descent.candidates.size());
  hits([&](const Hit& hit) { samplers[owners_[hit.node]].Count(hit); });
  hits([&](const Hit& hit) { samplers[owners_[hit.node]].Offer(hit); });
  std::vector<CandidateId> order(samplers.size() - kNativeCode - 1);
  std::iota(order.begin(), order.end(), kNativeCode + 1);
  std::ranges::stable_sort(order, std::greater(),
                           [&](CandidateId id) { return samplers[id].weight; });

  // Several are one keeper if they are the same local of several frames, say.
  absl::flat_hash_map<uint64_t, size_t> by_identity;
  for (const CandidateId id : order) {
    const Candidate& candidate = descent.candidates[id];
    const bool wanted = by_identity.contains(candidate.trail.identity) ||
                        (found_.size() < most && samplers[id].weight >= least);
    if (!wanted || samplers[id].weight == 0) continue;
    std::optional<Keeper> keeper = Confirm(reader, roots, heap, candidate, samplers[id].samples);
    if (!keeper) continue;
    const auto [place, added] = by_identity.emplace(keeper->identity, found_.size());
    if (added) found_.push_back({.keeper = std::move(*keeper), .candidate = candidate});
    found_[place->second].weight += samplers[id].weight;
    places_[id] = place->second;
  }

  std::ranges::stable_sort(found_, std::greater(), &Found::weight);
  std::vector<size_t> moved(found_.size());
  for (size_t i = 0; i < found_.size(); ++i) moved[by_identity[found_[i].keeper.identity]] = i;
  for (std::optional<size_t>& place : places_) {
    if (place) place = moved[*place];
  }
}

void Search::AssignOwners(const Heap& heap, const Descent& descent) {
  constexpr CandidateId kInherits = UINT16_MAX;
  owners_.assign(heap.nodes.size(), kInherits);
  for (const auto& [node, id] : descent.owners) {
    owners_[node] = IsNativeCodes(descent.candidates[id]) ? kNativeCode : id;
  }
  for (NodeId id = 1; id < owners_.size(); ++id) {
    const Node& node = heap.nodes[id];
    if (owners_[id] == kInherits && node.link == Link::kUnnamed && node.role == Role::kObject) {
      owners_[id] = kNativeCode;
    }
    NodeId above = id;
    while (owners_[above] == kInherits) above = heap.nodes[above].parent;
    owners_[id] = owners_[above];
  }
}

}  // namespace gputrace::inspect
