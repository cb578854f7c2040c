// How a job ended, as against how each of its processes did. docs/findings.md gives the rules.
#pragma once

#include "tools/diagnose/blame.h"

namespace gputrace {

JobEnd EndOfJob(const Ledger& ledger);

// Whether some line had piled something up, and the run ended before it could show if that goes on.
bool IsTooShortToJudge(const Blame& blame);

}  // namespace gputrace
