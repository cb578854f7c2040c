// Makes room on a tight disk by folding the runs that came before.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "tools/read/trace.h"

namespace gputrace {

// Folds the runs beside `run`, oldest first, for as long as `go_on` says. Their findings stay. Only
// what is the caller's is touched, has ended, and was not traced with GPUTRACE_MAX_SIZE=off.
void FoldOlderRuns(const std::filesystem::path& run,
                   const std::function<bool(const TraceFile&)>& has_ended,
                   const std::function<bool()>& go_on);

}  // namespace gputrace
