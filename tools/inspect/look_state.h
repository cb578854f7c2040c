// All that a Look has read, for the files that answer its questions.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tools/inspect/look.h"
#include "tools/inspect/search.h"
#include "tools/inspect/sources.h"
#include "tools/inspect/target.h"

namespace gputrace::inspect {

// Its members point to one another.
struct Look::State {
  State(Target given, const LookLimits& given_limits)
      : target(std::move(given)),
        limits(given_limits),
        memory(*target.memory, target.regions, limits.memory / 3) {}

  // Gives a question its time. The process may have changed since the last.
  void BeginQuestion();
  Keeper WithSite(const Search::Found& found);

  Target target;
  LookLimits limits;
  Memory memory;
  Deadline deadline;
  std::optional<Interpreter> python;
  std::optional<ObjectReader> reader;
  std::optional<Roots> roots;
  std::optional<Sources> sources;
  Heap heap;
  std::vector<Lead> leads;

  bool rested = false;  // The process hardly ran during the walk.
  Deadline::Clock::duration time_left = {};
  std::optional<Heap> second_heap;
};

}  // namespace gputrace::inspect
