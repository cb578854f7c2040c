// What renderers see of host memory.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tools/ledger/holding.h"

namespace gputrace {

// Bytes by part: "heap", "pinned" and so on.
using HostParts = std::vector<std::pair<std::string, uint64_t>>;

struct HostRow {
  enum class Owner { kProcesses, kShared, kOthers, kFree };

  Owner owner = Owner::kProcesses;
  std::string label;
  uint64_t bytes = 0;
  std::vector<ProcessId> processes;
  HostParts parts;  // What their memory is made of.
  std::string note;
};

// The rows sum to the limit, unless the job's own figures are above it.
struct HostTable {
  std::string host;
  std::string cgroup;  // Empty for the whole machine.
  Time time = 0;
  bool at_kill = false;
  uint64_t limit = 0;
  uint64_t used = 0;
  std::vector<HostRow> rows;
};

}  // namespace gputrace
