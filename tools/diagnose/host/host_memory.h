// The diagnoses of host memory. docs/host-memory.md gives the rules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

inline constexpr What kCopiedMemory = "copy of inherited memory";

// Every cause but `heap` and `copy-on-write`.
std::vector<Finding> DiagnoseHostGrowth(const Blame& blame);
std::vector<Finding> DiagnoseCopyOnWrite(const Blame& blame);
std::vector<Finding> DiagnoseHostOom(const Blame& blame);

// Makes one finding of growth that several diagnoses saw, and of a kill and what led to it. The
// findings are worst first, and stay so.
void FoldHostMemory(std::vector<Finding>& findings);

// What is known of a SIGKILL that ended the job and is no `host-oom`, as sentences.
std::vector<std::string> DescribeOtherKills(const Blame& blame);

}  // namespace gputrace
