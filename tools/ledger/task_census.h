// The limits on threads and processes that a monitor found around one process.
#pragma once

#include <string>

#include "trace_format/records/processes.h"

namespace gputrace {

struct TaskCensus {
  explicit TaskCensus(const format::Tasks& record = {}) : counts(record), group(record.group) {
    counts.group = {};
  }

  format::Tasks counts;
  std::string group;
};

}  // namespace gputrace
