// The calls of a communicator's ranks side by side, around the one at which they parted.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct LineupCall {
  enum class State {
    kMatches,
    kDiffers,  // From that of the first column, which no finding blames if any is free of blame.
    kNotMade,
    kUnknown,  // It was made, and folded away.
  };

  State state = State::kUnknown;
  std::optional<Holder> call;  // Its `what` is the call in words.
  std::optional<Time> time;    // With no time, the call's site is not known either.
};

// Ranks that made the same calls there.
struct LineupColumn {
  std::set<int> ranks;
  bool blamed = false;
  std::string fate;  // Of the first of them.
  std::vector<LineupCall> calls;
};

struct Lineup {
  size_t finding = 0;  // An index into the report's.
  uint64_t communicator = 0;
  std::string noun;     // What the positions count: "collective", "split" or "message".
  uint64_t parted = 0;  // One of the positions.
  std::vector<uint64_t> positions;
  std::vector<LineupColumn> columns;
};

// One for each finding whose ranks got as far as making calls that can be compared.
std::vector<Lineup> LineupsOf(const Blame& blame, const std::vector<Finding>& findings);

}  // namespace gputrace
