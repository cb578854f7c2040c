// Handles of cuDNN and cuBLAS that were destroyed when they were not there to destroy.
#pragma once

#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

std::vector<Finding> DiagnoseHandleMisuse(const Blame& blame);

}  // namespace gputrace
