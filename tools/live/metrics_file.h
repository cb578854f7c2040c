// The file that GPUTRACE_METRICS names, for node_exporter's textfile collector.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace gputrace {

std::string NameOfRun(const std::filesystem::path& trace);

// Absolute, or empty if none is wanted. In a folder, each run has its own.
std::filesystem::path MetricsFileOf(const std::filesystem::path& run);

// A reader sees the old text or the new. Others may read it, as the exporter's user must.
absl::Status ReplaceMetrics(const std::filesystem::path& file, std::string_view text);

}  // namespace gputrace
