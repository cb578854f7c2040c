// How fast a resource grows, and when it will meet its limit.
#pragma once

#include "tools/diagnose/report.h"

namespace gputrace {

// Without its limit, if that is too far off for what was seen to say anything of it.
Forecast WithinSight(Forecast forecast);
std::string Describe(const Forecast& forecast, std::string_view subject = "It");

}  // namespace gputrace
