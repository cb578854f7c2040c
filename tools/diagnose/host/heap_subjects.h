// What reports say of the heap apart from findings.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

// For `oom`: each process's largest holders at its peak.
Section HeapAtPeak(const Blame& blame);

// For `leaks`: the same as the work ended. Python frees even what leaked as it shuts down, and most
// libraries free nothing, so what is left after that would say little.
Section HeapAtEnd(const Blame& blame);

// Where the heap could not be seen, or not wholly, as sentences.
std::vector<std::string> HeapGaps(const Blame& blame);

}  // namespace gputrace
