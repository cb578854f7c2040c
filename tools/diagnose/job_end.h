// How a job ended, as against how each of its processes did. docs/findings.md gives the rules.
#pragma once

#include "tools/diagnose/blame.h"

namespace gputrace {

JobEnd EndOfJob(const Ledger& ledger);

// A process that has failed may take long to shut down.
Time FailedAt(const Process& process);

// Where it raised its exception or its signal, or stood when it was stopped.
std::optional<LastPlace> LastPlaceOf(const Blame& blame, ProcessId id);

// Whether some line had piled something up, and the run ended before it could show if that goes on.
bool IsTooShortToJudge(const Blame& blame);

}  // namespace gputrace
