// The line that adds to a keeper, found in the source text.
#pragma once

#include <optional>

#include "tools/inspect/descent.h"
#include "tools/inspect/sources.h"

namespace gputrace::inspect {

// Sets the site if exactly one line can be it. A comprehension that is still running also gets the
// name that it will have.
void FindSite(ObjectReader& reader, Sources& sources, const Candidate& candidate, Keeper& keeper);

}  // namespace gputrace::inspect
