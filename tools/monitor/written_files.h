// Measures the files that a process has open for writing, which its own trace does only as it
// closes them.
#pragma once

#include <sys/types.h>

#include "tools/monitor/trace_writer.h"

namespace gputrace {

void MeasureWrittenFiles(pid_t pid, TraceWriter& writer);

}  // namespace gputrace
