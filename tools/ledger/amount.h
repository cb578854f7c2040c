// How much is held, and of what.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace gputrace {

// What a resource is to its user. Always a string literal, and singular.
using What = std::string_view;

struct Amount {
  uint64_t count = 0;
  uint64_t bytes = 0;
};

// In each unit by itself.
inline Amount Most(Amount a, Amount b) {
  return {std::max(a.count, b.count), std::max(a.bytes, b.bytes)};
}

}  // namespace gputrace
