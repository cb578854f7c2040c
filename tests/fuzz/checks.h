// What must hold of any bytes that are given as a trace. Each aborts if it does not. `variety`
// chooses among the options.
#pragma once

#include <filesystem>

#include "tools/ledger/ledger.h"
#include "tools/read/trace.h"

namespace gputrace::fuzz {

// Of the whole trace, or of a stretch of it.
Ledger ReplayAny(const Trace& trace, size_t variety);

inline constexpr size_t kSortsOfReport = 10;

// Makes one sort of report, as text and as JSON. Neither may act on a terminal, and the JSON must
// be valid. Returns the number of findings.
size_t CheckReport(const Trace& trace, Ledger& ledger, size_t variety);

// Folds a run, and replays what that leaves.
void CheckFolding(const std::filesystem::path& run, size_t variety);

}  // namespace gputrace::fuzz
