// Ranges of addresses, as a trace gives them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gputrace {

inline constexpr uint64_t kLeastPageSize = 4096;

// A damaged size must not wrap around.
constexpr uint64_t EndOfRange(uint64_t start, uint64_t size) {
  return start + std::min(size, UINT64_MAX - start);
}

}  // namespace gputrace
