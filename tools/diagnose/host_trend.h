// Whether an amount of memory kept growing until the work ended.
#pragma once

#include <optional>
#include <vector>

#include "tools/ledger/time.h"

namespace gputrace {

struct Level {
  Time time = 0;
  uint64_t bytes = 0;
};

struct Rise {
  Time from = 0;
  Time to = 0;
  uint64_t bytes = 0;
};

// The longest steady rise that lasted until about `work_end`, if it is large enough to matter.
std::optional<Rise> FindRise(const std::vector<Level>& levels, Time work_end);

}  // namespace gputrace
