// A quantity over time, in bounded memory: the longer the run, the wider the stretch that one point
// stands for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/ledger/time.h"

namespace gputrace {

// The least that was held from `time` until the next.
struct Level {
  Time time = 0;
  uint64_t amount = 0;
};
using Floors = std::vector<Level>;

class Series {
 public:
  struct Point {
    Time time = 0;  // Of the last value in the stretch.
    uint64_t value = 0;
    uint64_t low = 0;
    uint64_t high = 0;
  };

  // Times never decrease.
  void Add(Time time, uint64_t value) {
    if (points_.empty() || time >= stretch_end_) [[unlikely]]
      return Begin(time, value);
    Point& last = points_.back();
    last = {time, value, std::min(last.low, value), std::max(last.high, value)};
  }

  // The value of the last point that is no later than `time`; 0 before the first.
  uint64_t At(Time time) const;

  // The least and the most that it can have been from `from` to `to`.
  uint64_t Low(Time from, Time to) const;
  uint64_t High(Time from, Time to) const;

  // For a checkpoint that is written at `now`.
  std::string Save(Time now) const;
  static Series Restore(std::string_view saved, Time now);

  const std::vector<Point>& points() const { return points_; }
  Floors floors() const;
  Time start() const { return start_; }
  bool empty() const { return points_.empty(); }

 private:
  [[gnu::noinline]] void Begin(Time time, uint64_t value);
  void Thin();
  std::span<const Point> Covering(Time from, Time to) const;

  std::vector<Point> points_;
  Time start_ = 0;
  Time width_ = kMillisecond;
  Time stretch_end_ = 0;
};

}  // namespace gputrace
