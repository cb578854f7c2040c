// The options that several commands have.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/cli/command_line.h"
#include "tools/diagnose/report.h"

namespace gputrace {

struct ReportOptions {
  Subject subject = Subject::kEverything;
  std::vector<std::string> traces;
  std::string host;  // If set, only its part of each folder is read.
  std::string format = "text";
  std::string output;
  std::string colour = "auto";
  std::string threshold;  // As it was typed.
  std::optional<Severity> fail_on;
  std::string from;
  std::string to;
  std::vector<std::string> suppression_files;
  std::vector<SuppressionRule> suppressions;
  size_t mark_detail = 0;                           // As in ReplayOptions.
  std::function<void(const CacheEvent&)> on_cache;  // Likewise.
  bool stacks = false;
  bool all = false;
  bool await_monitor = true;  // For a moment, in case it is just finishing.
  bool progress = true;
};

void AddTraces(CommandLine& line, ReportOptions& options);
void AddRunsFolder(CommandLine& line, std::string& folder);
void AddFormat(CommandLine& line, ReportOptions& options,
               std::vector<std::string> formats = {"text", "json"});
void AddOutput(CommandLine& line, ReportOptions& options);
void AddColour(CommandLine& line, ReportOptions& options);
void AddSuppressions(CommandLine& line, ReportOptions& options);
void AddStretch(CommandLine& line, ReportOptions& options);

// For a command whose own output mixes with a job's.
absl::Status RequireFileForPage(const ReportOptions& options);

// All that a command needs which ends in a report.
void AddFindingOptions(CommandLine& line, ReportOptions& options);

}  // namespace gputrace
