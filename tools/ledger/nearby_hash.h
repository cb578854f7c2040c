// Ids count up, and are mostly used in that order. A table that keeps neighbours together is then
// read in order too, and stays quick when it has outgrown the processor's caches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "absl/hash/hash.h"

namespace gputrace {

// For Abseil's tables, which take the place from all but a hash's low seven bits. Of a tuple, the
// first part is the id.
struct NearbyHash {
  size_t operator()(uint64_t id, const auto&... rest) const {
    const uint64_t run = absl::HashOf(id / kRun, rest...);
    return (run + id % kRun) << 7 | ((run >> 57) + id) % 128;
  }
  template <typename... Parts>
  size_t operator()(const std::tuple<Parts...>& key) const {
    return std::apply(*this, key);
  }

  static constexpr uint64_t kRun = 64;
};

}  // namespace gputrace
