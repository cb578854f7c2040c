// Memory that could not be locked.
#pragma once

#include <optional>

#include "tools/diagnose/blame.h"

namespace gputrace {

// Empty unless the failure was at `ulimit -l`.
std::optional<Finding> ExplainLockedMemory(const Blame& blame, const Failure& failure);

}  // namespace gputrace
