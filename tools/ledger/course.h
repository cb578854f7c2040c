// The floors of what one site holds: the least that it held in each cell of time. What comes and
// goes within a cell leaves no mark, so a steady loop costs a few bytes however long it runs.
//
//     held    /\  /\/  /\/'/\/'      The cells double in width as the run grows long.
//     floor  ____|---|''''|''''
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tools/ledger/history.h"

namespace gputrace {

class Course {
 public:
  // It holds until the next.
  struct Floor {
    Time time = 0;
    Amount amount;
  };

  // Times never decrease.
  void Add(Time time, Amount held) {
    if (time >= cell_end_) [[unlikely]]
      MoveTo(time);
    floor_ = {std::min(floor_.count, held.count), std::min(floor_.bytes, held.bytes)};
    last_ = {time, held};
  }

  // The last is what was held after the last change.
  std::vector<Floor> Floors() const;
  Amount At(Time time) const;
  // Of the floors, in each unit by itself.
  Amount Highest() const;

  // What was gained from `from` to `to`, as nearly as the cells tell.
  Course Between(Time from, Time to) const;

  // For a checkpoint that is written at `now`.
  std::string Save(Time now) const;
  static Course Restore(std::string_view saved, Time now);

 private:
  void MoveTo(Time time);
  void Widen();

  Time start_ = -1;  // Negative until something is held.
  Time width_ = 1024;
  Time cell_end_ = INT64_MIN;
  uint32_t cell_ = 0;
  Amount floor_;  // Of that cell, so far.
  Floor last_;
  Track earlier_;
};

// The first checkpoints had high-water marks in place of floors.
struct HighWaterMarks {
  Course course;  // Up to `until`.
  Amount peak;
};
HighWaterMarks RestoreHighWaterMarks(std::string_view saved, Time now, Time until);

}  // namespace gputrace
