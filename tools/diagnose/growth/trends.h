// How much each site held at its most, and how fast that was still rising. This is no verdict:
// growth that has an excuse has a trend too.
#pragma once

#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct Trend {
  uint64_t peak() const { return in_bytes ? holder.amount.bytes : holder.amount.count; }
  double per_second() const { return in_bytes ? bytes_per_second : count_per_second; }

  // About the least that is worth a look, by which counts and bytes can be ranked together.
  double Step() const { return in_bytes ? 64 << 20 : 64; }

  Holder holder;
  bool in_bytes = false;  // Whether the resource is better told by its size than by its number.
  // 0 unless it rose steadily as the work ended.
  double count_per_second = 0;
  double bytes_per_second = 0;
};

std::vector<Trend> TrendsOf(const Blame& blame, ProcessId id);

// The same rate for one quantity in bytes.
double RateOf(const Series& series);

}  // namespace gputrace
