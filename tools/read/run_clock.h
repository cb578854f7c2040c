// Turns each host's monotonic times into time since the run began.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tools/read/trace.h"

namespace gputrace {

// The earliest wall times of a trace, found once for the clocks of all its hosts.
class RunStart {
 public:
  explicit RunStart(const Trace& trace) {
    for (const TraceFile& file : trace.files) {
      if (file.header.wall_time >= earliest_) continue;
      earliest_ = file.header.wall_time;
      earliest_boot_ = file.header.boot;
    }
    for (const TraceFile& file : trace.files) {
      if (file.header.boot != earliest_boot_) next_ = std::min(next_, file.header.wall_time);
    }
  }

  uint64_t OfOthersThan(uint64_t boot) const { return boot == earliest_boot_ ? next_ : earliest_; }

 private:
  uint64_t earliest_ = UINT64_MAX;
  uint64_t earliest_boot_ = 0;
  uint64_t next_ = UINT64_MAX;  // Of any other boot.
};

class RunClock {
 public:
  // `first` is the earliest file of the clock to convert.
  RunClock(const RunStart& run, const format::FileHeader& first) : start_(first.start_time) {
    const uint64_t run_start = std::min(first.wall_time, run.OfOthersThan(first.boot));
    lead_ = std::min(first.wall_time - run_start, kLongest);
  }

  int64_t operator()(uint64_t time) const {
    return static_cast<int64_t>(lead_ + std::min(time - std::min(time, start_), kLongest));
  }

  // The way back. The latest time of all stays that.
  uint64_t OfHost(int64_t time) const {
    if (time == INT64_MAX) return UINT64_MAX;
    const auto since = static_cast<uint64_t>(std::max<int64_t>(time, 0));
    return start_ + since - std::min(since, lead_);
  }

  bool operator==(const RunClock&) const = default;

 private:
  static constexpr uint64_t kLongest = uint64_t{1} << 58;  // Nine years: sums cannot overflow.
  uint64_t start_;
  uint64_t lead_;
};

}  // namespace gputrace
