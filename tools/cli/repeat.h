// `gputrace run --repeat`: runs a job until it has a finding.
#pragma once

#include <filesystem>

#include "tools/cli/commands.h"
#include "tools/live/live_options.h"

namespace gputrace {

// Each run's folder is `stem` with a number added. `chose` is as for TraceRun. Returns the exit
// status.
int Repeat(const std::vector<std::string>& command, const std::filesystem::path& stem, bool chose,
           uint64_t repeats, ReportOptions options, const LiveOptions& live);

}  // namespace gputrace
