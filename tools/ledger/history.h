// What one account held over time, by the code that acquired it, in bounded memory.
//
// Time is cut into equal cells, which double in width as the run grows long. A cell keeps the one
// moment in it at which the account held the most. So no spike is lost, and the strands of a cell
// sum to its total.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/ledger/amount.h"
#include "tools/ledger/stack_table.h"
#include "tools/ledger/time.h"

namespace gputrace {

// An amount for each cell, stored where it changes.
class Track {
 public:
  struct Step {
    uint32_t cell = 0;
    Amount amount;
  };

  // Cells never decrease.
  void Set(uint32_t cell, Amount amount);
  Amount At(uint32_t cell) const;
  const std::vector<Step>& steps() const { return steps_; }

  std::string Save() const;
  static Track Restore(std::string_view saved);

 private:
  std::vector<Step> steps_;
};

class History {
 public:
  static constexpr uint32_t kCells = 256;

  using StrandId = uint32_t;
  static constexpr StrandId kInherited = 0;  // All that the process began with.

  struct Strand {
    StrandId id = 0;
    StackId stack = 0;
    What what;
    Track track;
  };

  // The history up to some moment. After its last step a track stays as it is.
  struct Chart {
    // Of the cells from `from` until `to`, the one in which the most was held.
    uint32_t Highest(Time from, Time to) const;

    Time start = -1;  // Negative if nothing was ever held.
    Time width = kMillisecond;
    uint32_t last_cell = 0;
    bool by_bytes = false;
    bool partial = false;  // What was held before `start` is not known.
    Track total;
    std::vector<Strand> strands;  // The largest, as many as fit a bound.
  };

  StrandId Add(StackId stack, What what);

  // Negative changes wrap, as unsigned sums do.
  void Change(StrandId id, Time time, int count, uint64_t bytes, bool by_bytes) {
    if (time >= cell_end_) [[unlikely]]
      MoveTo(time);
    Level& level = levels_[id];
    if (level.highs_seen != highs_) Notice(id);
    level.live = {level.live.count + count, level.live.bytes + bytes};
    live_ = {live_.count + count, live_.bytes + bytes};
    chart_.by_bytes = by_bytes;
    if (!Exceeds(live_, high_, by_bytes)) return;
    high_ = live_;
    ++highs_;
  }

  // Forgets all before `now`.
  void Restart(Time now);

  // In version 1, a checkpoint's account of the past takes the place of what its kept records gave.
  void Restore(std::string_view saved, Time now);
  void Restore(StrandId id, std::string_view saved);

  // From a saved state: first what each strand holds, and then the past.
  void Hold(StrandId id, Amount amount);
  void Restore(Chart chart);

  // Up to the last change, for a checkpoint.
  Chart SoFar() const;

  // Nothing can be added after this.
  void Close();

  // Once it is closed. The last cell has what was held at the end.
  const Chart& chart() const { return chart_; }

 private:
  struct Level {
    Amount live;
    Amount at_high;  // `live` as of the high number `highs_seen`.
    uint64_t highs_seen = 0;
    bool changed = false;  // Its track may not end with `live`.
  };

  static bool Exceeds(Amount a, Amount b, bool by_bytes) {
    return by_bytes && a.bytes != b.bytes ? a.bytes > b.bytes : a.count > b.count;
  }

  void Notice(StrandId id) {
    Level& level = levels_[id];
    level.at_high = level.live;
    level.highs_seen = highs_;
    if (!std::exchange(level.changed, true)) changed_.push_back(id);
  }

  void MoveTo(Time time);
  void EndCell();
  void BeginCell();
  void Resume();
  void Widen();
  void Prune();

  Chart chart_ = {.strands = {Strand()}};
  std::vector<Level> levels_ = {Level()};
  std::vector<StrandId> changed_;
  Amount live_;
  Amount high_;  // In the current cell.
  uint64_t highs_ = 1;
  Time cell_end_ = INT64_MIN;
};

}  // namespace gputrace
