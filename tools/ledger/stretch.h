// The part of a run that a report is about.
#pragma once

#include "tools/ledger/time.h"

namespace gputrace {

struct Stretch {
  bool whole() const { return from == 0 && to == INT64_MAX; }
  bool Holds(Time time) const { return from <= time && time <= to; }
  // Whether it begins or ends in the time up to `until`.
  bool Divides(Time until) const { return (from != 0 && from <= until) || to < until; }

  Time from = 0;
  Time to = INT64_MAX;
};

}  // namespace gputrace
