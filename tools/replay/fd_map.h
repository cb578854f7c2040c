// What is known of each fd, by its number. Nearly every record names one fd, so this is a hash
// table, and order is made when it is asked for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace gputrace {

template <typename Fd>
using FdMap = absl::flat_hash_map<uint64_t, Fd>;

// Those that are there of `count` from `first` on, in rising order.
template <typename Fd>
absl::InlinedVector<uint64_t, 1> NumbersIn(const FdMap<Fd>& fds, uint64_t first = 0,
                                           uint64_t count = UINT64_MAX) {
  absl::InlinedVector<uint64_t, 1> numbers;
  if (count <= fds.size()) {
    for (uint64_t number = first; number >= first && number - first < count; ++number) {
      if (fds.contains(number)) numbers.push_back(number);
    }
    return numbers;
  }
  for (const auto& [number, fd] : fds) {
    if (number >= first && number - first < count) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

template <typename Fd>
std::vector<std::pair<uint64_t, const Fd&>> InOrder(const FdMap<Fd>& fds) {
  std::vector<std::pair<uint64_t, const Fd&>> entries;
  for (const uint64_t number : NumbersIn(fds)) entries.emplace_back(number, fds.at(number));
  return entries;
}

}  // namespace gputrace
