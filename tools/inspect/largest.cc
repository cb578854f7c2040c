// Who keeps most of everything, for when there is no ledger to say what has grown.
#include <algorithm>
#include <array>
#include <tuple>

#include "tools/inspect/look_state.h"

namespace gputrace::inspect {
namespace {

// A hit's claim is an index in this. It starts as Block does, and ends as Claim::Kind.
constexpr std::array kFigures = {&Contents::objects,        &Contents::arrays,
                                 &Contents::cpu_tensors,    &Contents::gpu_tensors,
                                 &Contents::pinned_tensors, &Contents::shared_tensors,
                                 &Contents::mapped,         &Contents::fds,
                                 &Contents::threads,        &Contents::processes};
constexpr auto kMappedFigure = static_cast<uint32_t>(Block::kMapped);

// The figures before kMappedFigure are one measure, and each of the rest is its own.
void ForEachOfMeasure(const Heap& heap, uint32_t measure, HitFunction visit) {
  for (NodeId id = 1; measure == 0 && id < heap.nodes.size(); ++id) {
    visit({.node = id, .weight = heap.nodes[id].size});
  }
  for (const Extent& extent : heap.extents) {
    const auto figure = static_cast<uint32_t>(extent.block);
    if (measure != (figure == kMappedFigure ? figure : 0)) continue;
    visit({extent.node, figure, extent.size, figure == kMappedFigure ? 0 : extent.size});
  }
  for (const Handle& handle : heap.handles) {
    const uint32_t figure = kMappedFigure + static_cast<uint32_t>(handle.kind);
    if (figure == measure && !handle.alias)
      visit({.node = handle.node, .claim = figure, .weight = 1});
  }
}

}  // namespace

std::vector<Holdings> Look::Largest(size_t most) const {
  State& state = *state_;
  std::vector<Holdings> all;
  absl::flat_hash_map<uint64_t, size_t> by_identity;
  for (uint32_t measure = 0; measure < kFigures.size();
       measure = std::max(measure + 1, kMappedFigure)) {
    const auto hits = [&](HitFunction visit) { ForEachOfMeasure(state.heap, measure, visit); };
    bool any = measure == 0;
    if (!any) hits([&](const Hit&) { any = true; });
    if (!any) continue;
    state.BeginQuestion();
    const Search search(*state.reader, *state.roots, state.heap, hits, most);
    std::vector<size_t> rows;
    for (const Search::Found& found : search.found()) {
      const auto [row, added] = by_identity.emplace(found.keeper.identity, all.size());
      if (added) all.push_back({.keeper = state.WithSite(found)});
      rows.push_back(row->second);
    }
    hits([&](const Hit& hit) {
      if (const auto place = search.KeeperOf(hit.node))
        all[rows[*place]].contents.*kFigures[hit.claim] += hit.weight;
    });
  }
  return all;
}

}  // namespace gputrace::inspect
