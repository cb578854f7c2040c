// What a process holds, line by line, in the terms of a look at its objects.
#pragma once

#include <map>
#include <vector>

#include "tools/diagnose/blame.h"
#include "tools/inspect/look.h"

namespace gputrace {

struct LineClaims {
  // Drops what is not among the items any more, or has given way to another with the same key.
  void KeepOnly(const std::map<std::tuple<ResourceId, uint64_t>, Time>& live);

  LineKey key;
  std::string package;  // Through which the line got them.
  uint64_t weight = 0;
  std::vector<inspect::Claim> claims;
  std::vector<Time> acquired;  // One for each.
};

// The children of the process that are still running, as items.
std::vector<Item> ChildrenOf(const Ledger& ledger, ProcessId id);

// The lines that hold most of each resource, imports aside.
std::vector<LineClaims> ClaimsByLine(const Blame& blame, const std::vector<Item>& items);

}  // namespace gputrace
