// What --format and --output say about each other.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/cli/report_options.h"

namespace gputrace {

// Without --format, it is the one that the output's ending names, or else the command's first.
absl::Status SettleFormat(const std::vector<std::string>& formats, ReportOptions& options);

// For a command whose own output mixes with a job's.
absl::Status RequireFileForPage(const ReportOptions& options);

}  // namespace gputrace
