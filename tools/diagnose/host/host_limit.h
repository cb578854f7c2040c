// The limits on a process's host memory: its cgroups', and the machine's.
#pragma once

#include <string>
#include <string_view>

#include "tools/diagnose/blame.h"

namespace gputrace {

// The one with the least room at that time. Null without a monitor.
const MemoryScope* NearestLimit(const Ledger& ledger, ProcessId id, Time time);

// The one in that place that had the least room at the job's peak.
const MemoryScope* TightestAtPeak(const Ledger& ledger, size_t place);

// "the cgroup's memory limit"
std::string LimitName(const MemoryScope& scope);

// For `bytes` of `resource` that the process gained from `from` to `to`. Where several processes
// grow under one limit, the rate is that of them all. Pass the result to Foresee.
Forecast HostForecast(const Blame& blame, ProcessId id, ResourceId resource, uint64_t bytes,
                      Time from, Time to);

}  // namespace gputrace
