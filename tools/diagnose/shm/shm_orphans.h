// Segments that still had a name when the job was over.
#pragma once

#include <optional>

#include "tools/diagnose/blame.h"

namespace gputrace {

std::optional<Finding> FindOrphans(const Blame& blame, const ShmStore& store);

}  // namespace gputrace
