// Memory that the program has freed, and that malloc has not given back.
#pragma once

#include <optional>

#include "tools/diagnose/host/host_split.h"

namespace gputrace {

// Adds the evidence, the lines to blame and the cure for `retained` bytes at `time`.
void ExplainRetention(const Blame& blame, const MemoryHistory& history, uint64_t retained,
                      Time time, Finding& finding);

// For memory that does not grow, but that the process has long had no use for.
std::optional<Finding> DiagnoseIdleArenas(const Blame& blame, const MemoryHistory& history);

}  // namespace gputrace
