// A process's marks and scopes as the rows of a chronicle.
#pragma once

#include "tools/views/chronicle.h"

namespace gputrace {

// A row for each series of marks, and for each thread's scopes. What is still open lasts to `end`.
std::vector<Row> MarkRows(const Process& process, Time end);

}  // namespace gputrace
