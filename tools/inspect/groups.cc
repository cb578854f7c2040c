// Who keeps what one line of the job holds.
#include <algorithm>

#include "tools/inspect/look_state.h"
#include "tools/inspect/text.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kMostKeepersOfGroup = 8;
// Objects come with smaller blocks that no field leads to: a tensor's shape, a dict's links.
constexpr uint64_t kLargestAccessory = 16 << 10;

uint64_t WeightOf(std::span<const Claim> claims, const std::vector<uint32_t>& indices) {
  uint64_t weight = 0;
  for (const uint32_t index : indices) weight += claims[index].weight;
  return weight;
}

// jaxlib's types count for jax, and _cffi_backend's for cffi.
bool IsOfPackage(const Type& type, std::string_view package) {
  return !package.empty() && std::ranges::any_of(type.lineage, [&](std::string_view name) {
    return name.substr(name.starts_with('_') ? 1 : 0).starts_with(package) && Contains(name, ".");
  });
}

// One claim for each element, with some slack for those that are being made, or the same few.
bool CountsMatch(uint64_t claims, uint64_t elements) {
  const auto near = [&](uint64_t expected, uint64_t slack) {
    return claims + slack >= expected && claims <= expected + slack;
  };
  return near(elements, 1 + elements / 16) || near(2 * elements, 2) || near(3 * elements, 3);
}

// The library's own record of the running threads is not why they run.
bool IsThreadRegistry(const Keeper& keeper, const Group& group) {
  return group.claims[0].kind == Claim::Kind::kThread && !keeper.users &&
         (keeper.frame || keeper.owner == "threading");
}

// The piles of extensions' objects that may own what nothing points to.
Search PilesOfExtensions(Look::State& state, std::string_view package, bool only_its_own) {
  const Heap& heap = state.heap;
  absl::flat_hash_map<const Type*, bool> of_package;
  return Search(
      *state.reader, *state.roots, heap,
      [&](HitFunction visit) {
        for (const auto& [type, node] : heap.extensions) {
          const auto [known, added] = of_package.try_emplace(type);
          if (added) known->second = IsOfPackage(*type, package);
          const bool suspect =
              known->second ||
              (!only_its_own && (node < heap.first_library || node >= heap.first_indirect) &&
               std::ranges::binary_search(heap.opaque, node, {}, &OpaquePointer::node));
          if (suspect) visit({.node = node, .weight = 1});
        }
      },
      4 * kMostKeepersOfGroup);
}

bool IsPile(const Search::Found& found) {
  const uint64_t length = found.keeper.length.value_or(0);
  return length >= kSmallestCrowd && found.weight * 10 >= length * 9;
}

std::optional<Keeper> KeeperByCount(Look::State& state, std::string_view package, uint64_t count) {
  const Search piles = PilesOfExtensions(state, package, true);
  const auto matches = [&](const Search::Found& found) {
    return IsPile(found) && found.keeper.users && CountsMatch(count, *found.keeper.length);
  };
  if (std::ranges::count_if(piles.found(), matches) != 1) return {};
  return state.WithSite(*std::ranges::find_if(piles.found(), matches));
}

// PyTorch has so many tables of its own objects that one has about any length.
bool MayBeExtensions(Look::State& state, std::string_view package, uint64_t count) {
  const bool lengths_tell = !package.empty() && package != "torch";
  const Search piles = PilesOfExtensions(state, package, false);
  return state.deadline.has_passed() ||
         std::ranges::any_of(piles.found(), [&](const Search::Found& found) {
           const uint64_t length = found.keeper.length.value_or(0);
           return found.keeper.users ? found.weight >= kSmallestCrowd
                                     : IsPile(found) && CountsMatch(count, length) &&
                                           lengths_tell && found.keeper.owner.starts_with(package);
         });
}

// A walk misses what the job moves from ahead of it to behind it. So either the job has rested, or
// its threads have stood in the same calls through two walks, which have missed the same things.
bool IsMissedAgain(Look::State& state, std::span<const Claim> claims,
                   const std::vector<uint32_t>& missed) {
  if (state.rested) return true;
  if (!state.heap.standstill) return false;
  if (!state.second_heap) {
    LookLimits limits = state.limits;
    limits.memory -= std::min(limits.memory - 1, state.heap.bytes - state.memory.bytes());
    state.deadline.Set(Deadline::Clock::now() + state.time_left);
    state.reader->Forget();
    state.second_heap = Walk(*state.reader, Roots(*state.python), limits);
  }
  const Heap& heap = *state.second_heap;
  std::vector<bool> reached(claims.size());
  Hits(heap, claims, {}).ForEach([&](const Hit& hit) {
    NodeId top = hit.node;
    while (top >= heap.first_unreached && heap.nodes[top].link != Link::kUnnamed)
      top = heap.nodes[top].parent;
    if (top < heap.first_unreached || heap.nodes[top].role == Role::kCycles)
      reached[hit.claim] = true;
  });
  const size_t found =
      std::ranges::count_if(missed, [&](uint32_t claim) { return reached[claim]; });
  return heap.gaps.empty() && heap.standstill == state.heap.standstill &&
         found * 20 <= missed.size();
}

// Of the claims that no variable leads to.
std::optional<Kept> AccountForRest(Look::State& state, const Group& group,
                                   const std::vector<Kept>& kept, std::vector<uint32_t> rest) {
  if (std::ranges::any_of(kept,
                          [](const Kept& one) { return one.claims.size() >= kSmallestCrowd; })) {
    std::erase_if(rest, [&](uint32_t index) {
      const Claim& claim = group.claims[index];
      return claim.kind == Claim::Kind::kMemory && claim.size <= kLargestAccessory;
    });
  }
  uint64_t all = 0;
  for (const Claim& claim : group.claims) all += claim.weight;
  const uint64_t weight = WeightOf(group.claims, rest);
  if (weight == 0 || weight < all / 2) return {};

  if (auto keeper = KeeperByCount(state, group.package, rest.size())) {
    return Kept{std::move(*keeper), weight, std::move(rest)};
  }
  // An fd or a pid may be a plain int in any variable, where the job itself got it.
  const bool may_be_number = group.claims[0].kind != Claim::Kind::kMemory && group.package.empty();
  if (may_be_number || !state.heap.gaps.empty() ||
      MayBeExtensions(state, group.package, rest.size()) ||
      !IsMissedAgain(state, group.claims, rest)) {
    return {};
  }
  return Kept{{.how = How::kNative, .identity = Fingerprint(0, "native")}, weight, std::move(rest)};
}

}  // namespace

std::vector<Kept> Look::KeepersOf(const Group& group) const {
  if (group.claims.empty()) return {};
  State& state = *state_;
  state.BeginQuestion();
  std::vector<Kept> kept;
  std::vector<uint32_t> rest;
  {
    const Hits hits(state.heap, group.claims, state.leads);
    const Search search(
        *state.reader, *state.roots, state.heap, [&](HitFunction visit) { hits.ForEach(visit); },
        kMostKeepersOfGroup);
    std::vector<std::vector<bool>> has(search.found().size(),
                                       std::vector<bool>(group.claims.size()));
    std::vector<bool> in_python(group.claims.size());
    hits.ForEach([&](const Hit& hit) {
      if (const auto place = search.KeeperOf(hit.node)) has[*place][hit.claim] = true;
      if (!search.IsNative(hit.node)) in_python[hit.claim] = true;
    });
    for (const Search::Found& found : search.found()) {
      kept.push_back({.keeper = state.WithSite(found), .weight = found.weight});
    }
    for (uint32_t claim = 0; claim < group.claims.size(); ++claim) {
      if (!in_python[claim]) rest.push_back(claim);
      for (size_t i = 0; i < kept.size(); ++i) {
        if (has[i][claim]) kept[i].claims.push_back(claim);
      }
    }
  }
  std::erase_if(kept, [&](const Kept& one) { return IsThreadRegistry(one.keeper, group); });
  if (auto other = AccountForRest(state, group, kept, std::move(rest))) {
    const auto same = std::ranges::find(kept, other->keeper.identity,
                                        [](const Kept& one) { return one.keeper.identity; });
    if (same == kept.end()) {
      kept.push_back(std::move(*other));
    } else {
      same->weight += other->weight;
      same->claims.insert(same->claims.end(), other->claims.begin(), other->claims.end());
      std::ranges::sort(same->claims);
    }
    std::ranges::stable_sort(kept, std::greater(), &Kept::weight);
  }
  return kept;
}

}  // namespace gputrace::inspect
