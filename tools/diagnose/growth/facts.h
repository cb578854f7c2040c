// What is concluded of growth. A finding that has no excuse also has its forecast.
#pragma once

#include <optional>

#include "tools/diagnose/growth/excuses.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/ledger/nccl.h"

namespace gputrace {

// What every sort of growth has.
struct Rise {
  ProcessId process = 0;
  Amount amount;
  Time span = 0;
  Excuse excuse = Excuse::kNone;
  bool with_others = false;  // The forecast's rate includes the job's other growth.
  HostSplit split;           // Of all that the process grew by meanwhile.
};

// Things that are counted exactly.
struct PileUp {
  Rise rise;
  bool one_line = false;
  bool extended = false;  // One block is replaced by a larger one in each step, as by torch.cat.
};

struct AbandonedCommunicators {
  NcclCost last;
};

struct HeapGrowth {
  // Of the library whose heap grows. Whoever sees that first suspects its handles.
  struct Handles {
    uint64_t created = 0;
    uint64_t destroyed = 0;
  };

  Rise rise;
  uint64_t error = 0;       // Two standard deviations.
  uint64_t block_size = 0;  // Of the top holder's, if it has many.
  bool never_freed = false;
  bool untouched = false;
  std::optional<Handles> balanced;
};

// Outside the heap in use. The finding's cause tells which part.
struct HostGrowth {
  Rise rise;
  uint64_t held = 0;  // By all holders, of which the finding has only the first.
  std::optional<Retention> retention;
  bool sees_whole_heap = false;
};

void Tell(const PileUp& facts, Words& out);
void Tell(const AbandonedCommunicators& facts, Words& out);
void Tell(const HeapGrowth& facts, Words& out);
void Tell(const HostGrowth& facts, Words& out);

}  // namespace gputrace
