// Each diagnosis is a pure function from the ledger to findings. docs/findings.md gives the rules.
//
//     judges -> facts -> keepers -> suppressions -> links -> words
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

// All findings, linked so that one root cause is one finding, in words, and worst first.
std::vector<Finding> Diagnose(const Blame& blame);

std::vector<Finding> DiagnoseFdExhaustion(const Blame& blame);
std::vector<Finding> DiagnoseShmExhaustion(const Blame& blame);
std::vector<Finding> DiagnoseShmLifetime(const Blame& blame);
std::vector<Finding> DiagnoseLimits(const Blame& blame);
std::vector<Finding> DiagnoseLeaks(const Blame& blame);
std::vector<Finding> DiagnoseHeapGrowth(const Blame& blame);
std::vector<Finding> DiagnoseHostGrowth(const Blame& blame);  // Outside the heap in use.
std::vector<Finding> DiagnoseCopyOnWrite(const Blame& blame);
std::vector<Finding> DiagnoseHostOom(const Blame& blame);
std::vector<Finding> DiagnoseGpuOom(const Blame& blame);
std::vector<Finding> DiagnoseStrayContexts(const Blame& blame);
std::vector<Finding> DiagnoseApiErrors(const Blame& blame);
std::vector<Finding> DiagnoseNcclErrors(const Blame& blame);
std::vector<Finding> DiagnoseCollectives(const Blame& blame);
std::vector<Finding> DiagnoseNcclLeaks(const Blame& blame);
std::vector<Finding> DiagnoseHang(const Blame& blame);
std::vector<Finding> DiagnoseDiskExhaustion(const Blame& blame);
std::vector<Finding> DiagnoseStrayProcesses(const Blame& blame);
std::vector<Finding> DiagnoseOwnPools(const Blame& blame);

// Makes each finding that follows from another one of its effects, and merges repeats. What is left
// is worst first.
void LinkFindings(const Blame& blame, std::vector<Finding>& findings);

// Failures for lack of memory at which no limit of DiagnoseLimits was reached, as sentences.
std::vector<std::string> UnexplainedMemoryFailures(const Blame& blame, bool survived_too);
// What is known of a SIGKILL that ended the job and is no `host-oom`, as sentences.
std::vector<std::string> DescribeOtherKills(const Blame& blame);

// What the trace lacks, as sentences.
std::vector<std::string> FindGaps(const Blame& blame);
void AddNcclGaps(const Blame& blame, std::vector<std::string>& gaps);

}  // namespace gputrace
