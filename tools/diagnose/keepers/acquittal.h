// The innocent reasons for growth that only its keeper shows.
#pragma once

#include "tools/diagnose/blame.h"

namespace gputrace {

// Notes the reason with the keeper of the top holder, and makes the finding a note, unless another
// holder is guilty, which then comes first. Returns false if it is not worth even that.
bool SurvivesAcquittal(const Blame& blame, Finding& finding);

}  // namespace gputrace
