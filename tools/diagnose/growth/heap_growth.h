// `host-growth` with the cause `heap`. docs/heap.md gives the rules.
#pragma once

#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

std::vector<Finding> DiagnoseHeapGrowth(const Blame& blame);

// Where the heap only grew with some other resource, or ended in a refusal, that finding tells of
// it.
void FoldHeapGrowth(std::vector<Finding>& findings);

}  // namespace gputrace
