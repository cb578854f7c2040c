// What one site of one process keeps acquiring of one resource.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/growth/excuses.h"

namespace gputrace {

struct Leak {
  ResourceId resource;
  ProcessId process = 0;
  std::vector<Holding> holdings;      // The one that gained most first.
  std::vector<const Tally*> tallies;  // One for each holding, unless they are processes.
  Order unit = Order::kByCount;       // In which it was found to grow.
  Amount amount;
  Amount gain;  // Between `from` and `to`.
  Time from = 0;
  Time to = 0;
  Excuse excuse = Excuse::kNone;
  Severity severity = Severity::kWarning;
};

// All but those of the heap.
std::vector<Leak> FindLeaks(const Blame& blame, ProcessId id,
                            const std::vector<ProcessId>& children);

}  // namespace gputrace
