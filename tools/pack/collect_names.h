// Looks up all that any report of a trace could need from the job's binaries and sources.
#pragma once

#include "tools/read/trace.h"
#include "tools/symbolize/saved_names.h"

namespace gputrace::pack {

// `known` is what was saved before, or null.
SavedNames CollectNames(const Trace& trace, const SavedNames* known);

}  // namespace gputrace::pack
