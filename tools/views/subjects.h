// Builds the report of a command: the findings on its subject, and that subject in depth.
#pragma once

#include "tools/diagnose/report.h"

namespace gputrace {

// With `all`, lists are whole, and include all that was never released.
Report BuildReport(const Ledger& ledger, StackSource& stacks, Subject subject, bool all,
                   std::vector<SuppressionRule> rules = {});

}  // namespace gputrace
