// How high a count has ever been, over time, in bounded memory. A leak keeps raising that mark;
// pools, caches and batches that come and go do not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/ledger/time.h"

namespace gputrace {

class Growth {
 public:
  struct Mark {
    Time time = 0;
    uint64_t count = 0;
    uint64_t bytes = 0;
  };

  void Update(Time time, uint64_t count, uint64_t bytes);

  // The current climb, thinned evenly by count, and where it has got to.
  const std::vector<Mark>& marks() const { return marks_; }
  const Mark& peak() const { return peak_; }

  // When the first climb began that has since been given back.
  std::optional<Time> first_cycle() const { return first_cycle_; }
  // When half of the peak was given back, if it still is.
  std::optional<Time> drained() const { return drained_; }

  // Keeps what was gained from `from` to `to`, as nearly as the marks tell. Returns the mark that
  // it now counts from.
  Mark Narrow(Time from, Time to);

  // For a checkpoint that is written at `now`.
  std::string Save(Time now) const;
  static Growth Restore(std::string_view saved, Time now);

 private:
  std::vector<Mark> marks_;
  Mark peak_;
  uint64_t stride_ = 1;
  std::optional<Time> first_cycle_;
  std::optional<Time> drained_;
  bool refilled_ = false;
};

}  // namespace gputrace
