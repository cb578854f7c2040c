// Which SIGKILLs were the kernel's OOM killer's.
#pragma once

#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct OomVerdict {
  std::vector<ProcessId> victims;      // The largest first.
  bool counted = false;                // Otherwise it is only probable.
  const MemoryScope* scope = nullptr;  // The fullest that held them; null if none was read.
  const MemoryMoment* moment = nullptr;
  bool full = false;  // Whether that was near its limit.
};

// The earliest first.
std::vector<OomVerdict> FindOomKills(const Ledger& ledger);

// The narrowest scope whose count of kills was read after the process ended. Null if none was.
const MemoryScope* WitnessOf(const Ledger& ledger, ProcessId id);

// How full the limits on the process were just before its end, as a verdict on nobody.
OomVerdict Circumstances(const Ledger& ledger, ProcessId id);

// Whether the job had been asked to stop shortly before the process ended.
bool WasToldToStop(const Ledger& ledger, ProcessId id);

}  // namespace gputrace
