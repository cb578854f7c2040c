// What the program's own marks add to a finding.
#pragma once

#include <string>
#include <vector>

#include "tools/ledger/resource.h"

namespace gputrace {

// Scopes are listed outermost first, and marks earliest first.
struct Phase {
  std::string text;                 // "in eval, after epoch 3"
  std::vector<std::string> in;      // The scopes that the failing call was made in.
  std::vector<std::string> during;  // Open then, perhaps for another thread, task or process.
  std::vector<std::string> raised;  // Those that an exception had just left.
  std::vector<std::string> after;
  std::vector<std::string> before;  // Where marks were thinned, the next one that is known.
};

// "3 fds per epoch"
struct GrowthPerMark {
  std::string per;
  ResourceId resource;
  bool in_bytes = false;
  double amount = 0;
};

}  // namespace gputrace
