// Looks up all that any report of a trace could need from the job's binaries and sources.
#pragma once

#include "tools/ledger/ledger.h"
#include "tools/symbolize/saved_names.h"

namespace gputrace::pack {

// `known` is what was saved before, or null.
SavedNames CollectNames(const Ledger& ledger, const SavedNames* known);

}  // namespace gputrace::pack
