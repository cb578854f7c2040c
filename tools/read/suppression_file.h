// Files of suppressions, as editors leave them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ledger/suppression_rule.h"

namespace gputrace {

// The rules of `paths`, then of the files in $GPUTRACE_SUPPRESSIONS. An error is one sentence for
// the user.
absl::StatusOr<std::vector<SuppressionRule>> ReadSuppressions(std::vector<std::string> paths);

}  // namespace gputrace
