// Which processes share each limit, and so one timeline; and which findings each timeline shows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct TimelineScope {
  ResourceId resource;
  std::set<ProcessId> processes;
  uint64_t peak = 0;  // Comparable among the scopes of one resource.

  // What they share. With none of these it is one process.
  std::optional<CardId> card;
  const ShmStore* store = nullptr;
  const MemoryScope* memory = nullptr;

  // Of an account: its peak without what was inherited, of which every forked worker has as much.
  uint64_t own_peak = 0;

  std::vector<size_t> findings;
  bool named = false;  // A finding is about it, and did not only happen there too.
};

// All that ever held anything. For each resource, the most telling comes first.
std::vector<TimelineScope> TimelineScopes(const Ledger& ledger,
                                          const std::vector<Finding>& findings);

}  // namespace gputrace
