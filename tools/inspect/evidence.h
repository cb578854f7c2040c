// Checks a candidate against the process as it is now, and describes how it keeps what it does.
#pragma once

#include <optional>
#include <span>

#include "tools/inspect/descent.h"
#include "tools/inspect/hits.h"

namespace gputrace::inspect {

// `samples` are some of its hits. Empty unless it still leads to most of them. It has no site.
std::optional<Keeper> Confirm(ObjectReader& reader, const Roots& roots, const Heap& heap,
                              const Candidate& candidate, std::span<const Hit> samples);

}  // namespace gputrace::inspect
