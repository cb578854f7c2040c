// What is concluded of a full disk, of a pool that refused by itself, and of processes that outlive
// their rank. docs/endings.md gives the rules.
#pragma once

#include <optional>
#include <vector>

#include "tools/diagnose/text.h"

namespace gputrace {

struct FullDisk {
  Amount written;  // By the job, and still there.
};

struct PoolRefused {
  const Raised& raised;
  uint64_t pool = 0;
  uint64_t capacity = 0;  // 0 if it is not known.
};

struct Strays {
  ProcessId owner = 0;
  std::vector<ProcessId> processes;
  uint64_t bytes = 0;
  bool inherited = false;  // The memory is the owner's own.
  bool running = false;
  Time outlived = 0;
};

void Tell(const FullDisk& facts, Words& out);
void Tell(const PoolRefused& facts, Words& out);
void Tell(const Strays& facts, Words& out);

}  // namespace gputrace
