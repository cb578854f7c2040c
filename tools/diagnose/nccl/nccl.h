// What the rest of the analyzer asks about NCCL. docs/nccl.md gives the rules.
#pragma once

#include "tools/diagnose/blame.h"

namespace gputrace {

std::vector<Finding> DiagnoseCollectives(const Blame& blame);
std::vector<Finding> DiagnoseNcclErrors(const Blame& blame);
std::vector<Finding> DiagnoseNcclLeaks(const Blame& blame);

// A shortage that made NCCL fail, or killed a rank, is the one finding, and tells what followed.
void FoldNcclFindings(const Blame& blame, std::vector<Finding>& findings);

void AddNcclGaps(const Blame& blame, std::vector<std::string>& gaps);

}  // namespace gputrace
