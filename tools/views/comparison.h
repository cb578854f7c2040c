// What differs between a good run and a bad one.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/diagnose/growth/trends.h"
#include "tools/views/setup.h"

namespace gputrace {

// All that is compared of one run. It stands without the run's ledger.
struct RunProfile {
  Report report;
  std::vector<Trend> trends;
  Setup setup;
};

RunProfile ProfileOf(const Blame& blame, Report report, const std::vector<LibraryRow>& libraries);

// One side has no peak and no site if the run never held anything from there.
struct GrowthDifference {
  const Trend& shown() const { return bad.peak() != 0 ? bad : good; }

  Trend good;
  Trend bad;
};

// A side is empty if the run has no such thing.
struct SetupDifference {
  std::string_view topic;
  std::string name;
  std::string good;
  std::string bad;
};

struct Comparison {
  RunProfile good;
  RunProfile bad;
  std::vector<Finding> only_good;  // Errors and warnings.
  std::vector<Finding> only_bad;
  std::vector<GrowthDifference> growth;  // Those that grow only in the bad run come first.
  std::vector<SetupDifference> setup;
  std::vector<std::string_view> same;  // Topics.
  std::vector<std::string> gaps;
};

Comparison Compare(RunProfile good, RunProfile bad);

}  // namespace gputrace
