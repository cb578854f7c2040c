// Each diagnosis is a pure function from the ledger to findings. docs/findings.md gives the rules.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

std::vector<Finding> DiagnoseFdExhaustion(const Blame& blame);
std::vector<Finding> DiagnoseShmExhaustion(const Blame& blame);
std::vector<Finding> DiagnoseShmLifetime(const Blame& blame);
std::vector<Finding> DiagnoseLimits(const Blame& blame);
std::vector<Finding> DiagnoseLeaks(const Blame& blame);
std::vector<Finding> DiagnoseGpuOom(const Blame& blame);
std::vector<Finding> DiagnoseStrayContexts(const Blame& blame);
std::vector<Finding> DiagnoseApiErrors(const Blame& blame);

// As Blame::Begin, for a call that fails with a status of CUDA's or cuDNN's.
Finding BeginGpuFinding(const Blame& blame, const Failure& failure, const Cause& cause);

// Failures for lack of memory at which neither limit of DiagnoseLimits was reached, as sentences.
std::vector<std::string> UnexplainedMemoryFailures(const Blame& blame, bool survived_too);

// All of them, folded so that one root cause is one finding, and worst first.
std::vector<Finding> Diagnose(const Blame& blame);

// What the trace lacks, as sentences.
std::vector<std::string> FindGaps(const Blame& blame);

}  // namespace gputrace
