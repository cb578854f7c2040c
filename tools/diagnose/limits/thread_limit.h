// Threads and processes that could not be started.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

// The failing process's threads that still have a stack, with those stacks as their bytes.
std::vector<Holding> ThreadsWithStacks(const Failure& failure);

// For a thread whose stack did not fit because of the others. `limit` says what is allowed.
Finding ExplainStacks(const Blame& blame, const Failure& failure, const std::string& limit,
                      bool of_mappings);

// For a failure at no limit on memory. Empty unless it was at a limit on threads and processes.
std::optional<Finding> ExplainTaskLimit(const Blame& blame, const Failure& failure);

}  // namespace gputrace
