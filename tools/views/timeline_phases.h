// The job's own marks and scopes, along a timeline.
#pragma once

#include "tools/views/timeline.h"

namespace gputrace {

// They are those of the first of its processes that has any, or else of their nearest ancestor that
// has.
void AddPhases(const Ledger& ledger, Timeline& timeline);

}  // namespace gputrace
