// What the analyzer knows of each kind of resource: one row each, in resource.cc.
#pragma once

#include <string_view>

#include "tools/ledger/amount.h"

namespace gputrace {

// Child processes, which no call of a hook acquires or releases.
inline constexpr std::string_view kProcesses = "process";
// Pages that no call acquired: those of a host or a cgroup, and those of one process.
inline constexpr std::string_view kHostMemory = "host-memory";
inline constexpr std::string_view kProcessMemory = "process-memory";

struct Resource {
  enum class Sort {
    kOther,
    kHandle,  // Only a call of the program's own destroys one, and each sort leaks by itself.
    kThread,
  };

  std::string_view name;
  Sort sort = Sort::kOther;
  bool in_bytes = false;  // Its size tells more than its number.
  Amount least_growth;    // Less is no leak. It is not judged in a unit that has 0 here.
  std::string_view cure;  // Of a leak.
};

// An unknown name is a plain handle.
const Resource& ResourceNamed(std::string_view name);

}  // namespace gputrace
