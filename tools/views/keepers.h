// The variables that keep most of each process, and the lines that made what they keep.
#pragma once

#include <optional>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct KeeperRow {
  struct Source {
    ResourceId resource;
    uint64_t weight = 0;
    Site site;
  };

  inspect::Keeper keeper;
  inspect::Contents contents;
  std::optional<Site> site;     // The line that adds to it.
  std::vector<Source> sources;  // Only a trace tells these.
};

struct KeeperTable {
  uint32_t pid = 0;
  std::string who;
  std::optional<Time> time;  // Empty if it is of a live process.
  std::vector<std::string> gaps;
  std::vector<KeeperRow> rows;  // Largest first.
};

// Of each process that was looked at, by the look that saw most.
std::vector<KeeperTable> KeeperTables(const Blame& blame);

}  // namespace gputrace
