// Where every thread of a job stands, with like processes and like threads together.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct ThreadRow {
  Waiter waiter;
  std::vector<uint32_t> threads;  // Of the group's first process, as are the next two.
  uint32_t holder = 0;
  std::vector<uint32_t> peers;
  std::string name;
  bool main = false;
  bool telling = false;  // Otherwise it is a library's own, and at rest.
};

struct ProcessGroup {
  std::vector<ProcessId> processes;
  std::set<int> ranks;
  std::optional<Time> seen;  // When the trace had it so, unless it was read just now.
  std::vector<ThreadRow> threads;
};

struct StacksView {
  std::vector<ProcessGroup> groups;
  std::vector<std::string> gaps;
};

// `live` has the readings that were just taken. With `recorded`, other processes show their last
// stall.
StacksView StacksOf(const Blame& blame, const std::map<ProcessId, Stall>& live, bool recorded);

}  // namespace gputrace
