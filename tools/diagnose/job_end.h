// How a job ended, as against how each of its processes did. docs/findings.md gives the rules.
#pragma once

#include "tools/diagnose/report.h"

namespace gputrace {

JobEnd EndOfJob(const Ledger& ledger);

// Whether some line had piled something up when a run ended that was too brief to judge it.
bool IsTooShortToJudge(const Ledger& ledger);

}  // namespace gputrace
