// What the user wants to be told while the job runs.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tools/ledger/suppression_rule.h"
#include "tools/render/render.h"

namespace gputrace {

struct LiveOptions {
  bool wanted() const { return print || !command.empty() || !metrics.empty(); }

  bool print = false;  // On stderr.
  TextStyle style;
  std::string command;  // For each finding.
  std::vector<SuppressionRule> suppressions;
  std::filesystem::path run;  // The run's own folder, and not its spool.
  std::filesystem::path metrics;
  pid_t job = 0;
};

}  // namespace gputrace
