// From the ledger to what the judge of growth reads.
#pragma once

#include "tools/diagnose/blame.h"
#include "tools/diagnose/growth/judge.h"

namespace gputrace {

Work WorkOf(const Blame& blame, ProcessId id);

Floors FloorsOf(const Tally& tally, Order unit);

// Of what the monitor read now and then, of which nothing is known between the readings.
Floors SampledFloors(const Series& series);

// Less is not worth a finding, or may be an error of sampling.
uint64_t LeastHeapGrowth(const Heap& heap);

// Whether growth of the tally is told by another resource, or is no work of the program's.
bool IsBeneathNotice(const Blame& blame, const Tally& tally);

}  // namespace gputrace
