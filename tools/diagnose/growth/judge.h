// The one judge of growth, for every resource and every view. docs/growth.md gives the rules.
//
// It reads floors, and of those only what was never given back:
//
//                    /|     /| /         Three epochs fill a buffer and empty it, and each keeps a
//      floors  /|   / |__  / |/          little. The steps of `kept` are its rises. The fourth
//             / |__/     |/              filling has only begun, and is left out.
//      kept   ___-----''''''''
//
// It goes by shares of the run, so a verdict is the same on a slow machine.
#pragma once

#include <optional>
#include <vector>

#include "tools/ledger/series.h"

namespace gputrace {

// The work of one process, against which its growth is measured.
struct Work {
  Time start = 0;
  Time end = 0;
  Time importing = 0;  // How much of that went into importing modules.
  // How many things it had released by each time. Null if other work between gains is a given.
  const Series* turnover = nullptr;
};

struct Growth {
  enum class Shape {
    kLevel,
    kBurst,    // It gained enough, but in too few steps or too small a part of the run.
    kFilling,  // Its gains keep shrinking, as a cache's do.
    kGrowing,
  };

  bool growing() const { return shape == Shape::kGrowing; }
  // It was still growing as the work ended.
  bool lasting() const { return growing() && !stopped && !went_on; }
  Time span() const { return to - from; }

  Shape shape = Shape::kLevel;
  // The rest is known only of what is growing.
  Time from = 0;
  Time to = 0;
  uint64_t gain = 0;      // From `from` to `to`.
  uint64_t turnover = 0;  // Likewise.
  Time top = 0;           // When to read what is held: before any of it was given back.
  uint64_t held = 0;
  bool stopped = false;            // It stood still for long after `to`.
  std::optional<Time> given_back;  // Half of the gain, before the work ended.
  bool went_on = false;            // The work, for long after that.
};

// A gain below `least` is level. Without other work between the gains it takes several times that.
Growth JudgeGrowth(const Floors& floors, const Work& work, uint64_t least);

Floors SumOf(const std::vector<Floors>& parts);

// 0 before the first.
uint64_t FloorAt(const Floors& floors, Time time);

}  // namespace gputrace
