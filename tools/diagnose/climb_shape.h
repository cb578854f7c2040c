// When a climb is a leak's, whether it is of a count or of the heap's bytes.
#pragma once

#include <algorithm>

#include "tools/ledger/time.h"

namespace gputrace {

// Whether a climb of that `span` went on until the work ended, `idle` after its last rise.
inline bool LastedToTheEnd(Time span, Time idle) {
  // A leak of one per epoch stands still for an epoch. Returning from main takes a moment too.
  constexpr double kIdleShare = 0.35;
  constexpr Time kWindingDown = 100 * kMillisecond;
  return idle <= std::max(static_cast<Time>(kIdleShare * static_cast<double>(span)), kWindingDown);
}

// What a climb gained in each third of its time.
struct Thirds {
  // Near the top a cache's gains are few and noisy. Slowing at all, after a first third that gained
  // many times more, is levelling off.
  static constexpr double kSlowingGain = 0.75;
  static constexpr double kLevellingRatio = 4;
  // The last third must gain this much of the middle one: a cache fills ever more slowly. The
  // middle must gain this much of the last: a final burst is no trend.
  static constexpr double kLeastLastGain = 0.5;
  static constexpr double kLeastMiddleGain = 0.2;

  bool levelling() const { return last < kSlowingGain * middle && early > kLevellingRatio * last; }
  bool steady() const {
    return !levelling() && last >= kLeastLastGain * middle && middle >= kLeastMiddleGain * last;
  }

  double early = 0;
  double middle = 0;
  double last = 0;
};

}  // namespace gputrace
