// What is concluded of host memory. docs/host-memory.md gives the rules.
#pragma once

#include <optional>
#include <vector>

#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/text.h"

namespace gputrace {

struct OomKill {
  OomVerdict verdict;
  bool mostly_others = false;  // The job held little of what was in use.
  std::vector<Holder> lines;   // Those that held much, each summed over the processes.
  std::optional<Holder> last_request;
};

// Forked workers that copied their parent's pages.
struct Copying {
  ProcessId parent = 0;
  size_t workers = 0;
  uint64_t total = 0;
  uint64_t most = 0;              // That they could copy.
  std::optional<Holder> objects;  // The top line of the small objects, if those are what is copied.
  uint64_t object_bytes = 0;
};

// Memory that the program has freed, and that malloc has not given back.
struct Retention {
  ProcessId process = 0;
  uint64_t in_use = 0;
  uint64_t freed = 0;  // The whole of which the holders have their shares.
};

// The same, where it does not grow but has long been of no use.
struct IdleArenas {
  Retention retention;
  uint64_t idle = 0;
  uint64_t total = 0;  // Of the process.
  Time span = 0;
};

void Tell(const OomKill& facts, Words& out);
void Tell(const Copying& facts, Words& out);
void Tell(const Retention& facts, Words& out);
void Tell(const IdleArenas& facts, Words& out);

}  // namespace gputrace
