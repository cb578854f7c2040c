// What the ledger knows of the folding of its trace.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tools/ledger/time.h"

namespace gputrace {

struct CallCount {
  std::string resource;
  uint64_t calls = 0;
  uint64_t failures = 0;
};

struct Folded {
  struct Totals {
    uint64_t acquired = 0;
    uint64_t released = 0;
  };

  std::optional<Time> until;  // The latest of any place.
  bool divided = false;       // The stretch that is reported on begins or ends before then.

  // Finished processes of which only these sums are left. Their calls are among the ledger's.
  uint64_t processes = 0;
  uint64_t failed = 0;
  std::map<std::string, Totals> resources;
};

}  // namespace gputrace
