// Memory that the program has freed, and that malloc has not given back.
#pragma once

#include <optional>

#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_split.h"

namespace gputrace {

// Blames the lines for `retained` bytes at `time`.
Retention AccuseOfFreeing(const Blame& blame, const MemoryHistory& history, uint64_t retained,
                          Time time, Finding& finding);

// For memory that does not grow, but that the process has long had no use for.
std::optional<Finding> DiagnoseIdleArenas(const Blame& blame, const MemoryHistory& history);

}  // namespace gputrace
