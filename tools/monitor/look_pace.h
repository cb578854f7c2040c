// When a process deserves a look. Reading its trace is what tells, and that is too dear to do all
// the time, so this goes by what /proc and NVML show.
#pragma once

#include <array>
#include <cstdint>
#include <deque>

namespace gputrace {

struct Gauges {
  uint64_t memory = 0;
  uint64_t gpu_memory = 0;
  uint64_t fds = 0;
  uint64_t threads = 0;
  uint64_t children = 0;
};

class LookPace {
 public:
  // What a `forked` process has at its first sample is taken to be inherited.
  LookPace(uint64_t born, bool forked) : born_(born), checked_at_(born), forked_(forked) {}

  void Add(const Gauges& sample);

  // Whether a floor has risen by a quarter since the last check; or by enough to be a leak, while
  // the process got a quarter older. So a run of any length has few checks.
  bool IsDue(uint64_t now) const;

  // Whether the latest sample has enough more of anything to be a leak. While modules are being
  // imported memory always grows, so then that has to have doubled.
  bool HasGained(bool importing) const;

  void NoteChecked(uint64_t now);
  uint64_t checked_at() const { return checked_at_; }

 private:
  Gauges Floor() const;
  bool Exceeds(const Gauges& gauges, bool by_a_quarter) const;

  uint64_t born_;
  uint64_t checked_at_;
  bool forked_;
  std::deque<Gauges> recent_;
  Gauges checked_;  // The highest floors at any check.
};

}  // namespace gputrace
