// Findings that the user already knows of. docs/suppressions.md gives the rules.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

// The first of the blame's rules that matches. A diagnosis that sums several stacks into one
// finding can use this to keep the suppressed ones apart.
std::optional<size_t> RuleFor(const Blame& blame, Act act);

// Sets `suppressed_by` in the findings that the rules cover, before they are linked.
void MarkSuppressed(const Blame& blame, std::vector<Finding>& findings);

// The unit in which it is weighed against the holders that a rule covers.
Order OrderOf(const Holder& holder);

// Takes those out of the report's findings, and counts them for each rule.
void CountSuppressed(const Blame& blame, Report& report);

}  // namespace gputrace
