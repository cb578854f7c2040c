// The marks and scopes of one process, in bounded memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/ledger/time.h"

namespace gputrace {

struct Occurrence {
  static constexpr Time kOpen = INT64_MAX;

  uint64_t ordinal = 0;  // In its series, from 1.
  std::string name;
  Time time = 0;
  Time end = 0;  // A mark's is its time.
  uint64_t thread = 0;
  uint64_t scope = 0;
  bool suspends = false;  // Its thread may have done other work meanwhile.
  bool raised = false;    // An exception ended it.
};

// Marks, or scopes, whose names differ only in their numbers.
struct MarkSeries {
  uint64_t count() const { return kept.back().ordinal; }

  std::string unit;  // "epoch"
  bool of_scopes = false;
  // In order, and never empty: the first and each `stride` after it, the latest, those that are
  // open, and those around a failure.
  std::vector<Occurrence> kept;
  uint64_t stride = 1;
};

}  // namespace gputrace
