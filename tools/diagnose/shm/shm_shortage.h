// What the diagnoses of kind shm-exhaustion share.
#pragma once

#include <optional>

#include "tools/diagnose/blame.h"

namespace gputrace {

inline constexpr const char* kEnlargeShm =
    "enlarge /dev/shm: `docker run --shm-size=8g`, or a Kubernetes `medium: Memory` emptyDir";

// Says who holds the segments, who made them, and where.
Evidence DescribeShmHolder(const Blame& blame, const Holder& top);

Finding ExplainSystemV(const Blame& blame, const Failure& failure, const format::ShmSpace& space);

// Touching a page for which there is no room raises SIGBUS, and no call fails.
std::optional<Finding> FindOvercommit(const Blame& blame, ProcessId id);

}  // namespace gputrace
