// What sampling tells of one process's heap. Every size here is an estimate. The account "heap" has
// the same blocks as tallies.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/ledger/series.h"
#include "tools/ledger/stack_table.h"
#include "trace_format/records/heap.h"

namespace gputrace {

inline constexpr std::string_view kHeapBlock = "heap block";

// What one stack allocated, until teardown.
struct HeapSource {
  // Of an estimate that it holds `bytes`.
  double VarianceOf(uint64_t bytes) const {
    if (allocated == 0) return 0;
    return variance * static_cast<double>(bytes) / static_cast<double>(allocated);
  }

  StackId stack = 0;
  Series held;
  uint64_t left = 0;       // At the very end, after teardown.
  uint64_t allocated = 0;  // In all, with what was freed again.
  uint64_t blocks = 0;     // Likewise.
  double variance = 0;     // Of `allocated`.
  uint64_t samples = 0;
  uint64_t overwritten = 0;  // Samples whose address was handed out again with no free in between.
};

struct Heap {
  // Whether `in_use` means anything.
  bool visible() const {
    return interval != 0 && (route <= format::HeapRoute::kRedirected || !sources.empty());
  }

  // An upper bound on the standard deviation of an estimate that is `bytes` large.
  uint64_t Noise(uint64_t bytes) const {
    if (interval <= 1) return 0;
    return std::llround(std::sqrt(static_cast<double>(interval) * static_cast<double>(bytes)));
  }

  // A gain of so many bytes is three standard deviations.
  uint64_t LeastSureGain() const { return 9 * interval; }

  bool described = false;  // Otherwise the trace says nothing of the heap.
  uint64_t interval = 0;   // 0 if sampling was off.
  format::HeapRoute route = format::HeapRoute::kBehind;
  std::string allocator;  // The file that defines malloc.
  uint64_t dropped = 0;

  // Bytes asked for and not freed, whether touched or not, until teardown. A forked child starts at
  // its parent's level.
  Series in_use;
  std::vector<HeapSource> sources;
};

}  // namespace gputrace
