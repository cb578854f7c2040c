// Whether a finding about a running job is worth interrupting its user for. Such a verdict cannot
// see the future: a job that loads its data looks like a leak until it stops, and a long kernel
// like a hang until it ends. So it takes more than the report does.
#pragma once

#include <optional>

#include "tools/diagnose/report.h"

namespace gputrace {

// How long until it is, if all goes on as it does `now`. 0 if it is already, and nothing if never.
std::optional<Time> TimeUntilUrgent(const Finding& finding, Time now);

}  // namespace gputrace
