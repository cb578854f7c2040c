// Ranks that a launcher's world size promises and no trace shows.
#pragma once

#include <string>
#include <vector>

#include "tools/ledger/ledger.h"

namespace gputrace {

// A sentence for each launch that lacks some.
std::vector<std::string> MissingRanks(const Ledger& ledger);

}  // namespace gputrace
