#include "tools/ledger/tensors.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace gputrace {

void Training::Merge(std::vector<TensorSort>& sorts, const std::vector<TensorSort>& more,
                     const StackTable& stacks) {
  // A model whose shapes change with each batch would otherwise add sorts for ever.
  constexpr size_t kMostSorts = 8192;
  using Key = std::tuple<uint64_t, uint64_t, uint64_t, TensorRole>;
  const auto key_of = [&](const TensorSort& sort) {
    return Key(stacks.PathOf(sort.stack), sort.size, sort.own_size, sort.role);
  };
  std::map<Key, size_t> places;
  for (size_t i = 0; i < sorts.size(); ++i) places[key_of(sorts[i])] = i;
  std::map<Key, uint64_t> counts;
  for (const TensorSort& sort : more) {
    const Key key = key_of(sort);
    if (!places.contains(key) && sorts.size() >= kMostSorts) continue;
    const auto [place, added] = places.try_emplace(key, sorts.size());
    if (added) sorts.push_back({sort.stack, sort.size, sort.own_size, sort.role});
    uint64_t& count = sorts[place->second].count;
    count = std::max(count, counts[key] += sort.count);
  }
}

}  // namespace gputrace
