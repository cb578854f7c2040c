// Adds what the program's marks tell to findings that are otherwise complete. No diagnosis looks
// at marks, so they cannot change a verdict.
#pragma once

#include "tools/diagnose/blame.h"

namespace gputrace {

// `thread` is 0 if that is not known. Nothing if neither the process nor an ancestor had said.
std::optional<Phase> PhaseAt(const Ledger& ledger, ProcessId id, uint64_t thread, Time time);

void AddPhase(const Blame& blame, Finding& finding);
void AddGrowthPerMark(const Blame& blame, Finding& finding);

}  // namespace gputrace
