// What to do about too many threads.
#pragma once

#include <string>

#include "tools/diagnose/blame.h"

namespace gputrace {

// For threads that have ended, and still have their stacks.
inline constexpr What kEndedThread = "ended thread";

std::string ThreadCure(const Blame& blame, const Holder& top);

}  // namespace gputrace
