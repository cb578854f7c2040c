// The memory scopes of one host or container, found without a look at those of all the others.
#pragma once

#include <algorithm>

#include "tools/ledger/ledger.h"

namespace gputrace {

// As a replay finishes.
inline void SortScopesByPlace(Ledger& ledger) {
  std::ranges::stable_sort(ledger.memory_scopes, {}, &MemoryScope::place);
}

inline auto ScopesOf(const Ledger& ledger, size_t place) {
  return std::ranges::equal_range(ledger.memory_scopes, place, {}, &MemoryScope::place);
}

}  // namespace gputrace
