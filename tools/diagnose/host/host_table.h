// Who held a cgroup's or a machine's memory at one moment.
#pragma once

#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

inline constexpr What kCopiedMemory = "copy of inherited memory";

HostTable TableOf(const Blame& blame, const MemoryScope& scope, const MemoryMoment& moment);

// The lines behind it, the largest first.
std::vector<Holder> HostHolders(const Blame& blame, const MemoryMoment& moment);

// For each place, who held what at the first OOM kill, or else at the job's peak. The lines
// behind that go into `holders`.
std::vector<HostTable> HostTables(const Blame& blame, std::vector<Holder>& holders);

}  // namespace gputrace
