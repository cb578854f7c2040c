// Who held one resource at one moment, stack by stack, for a flame graph.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/diagnose/blame.h"

namespace gputrace {

enum class When { kFailure, kPeak, kEnd };

// What is not given is chosen to show the first finding.
struct HeldQuery {
  std::optional<ResourceId> resource;
  std::optional<When> when;
  std::optional<Order> by;
};

struct HeldStack {
  std::string process;  // Empty if only one held any.
  StackId stack = 0;
  std::string what;
  uint64_t weight = 0;
};

struct HeldStacks {
  std::string title;  // "fd by count, at the failure 1.8 s in: 1,018 in all"
  std::vector<HeldStack> stacks;
};

// An error is one sentence for the user.
absl::StatusOr<HeldStacks> StacksHolding(const Blame& blame, const Report& report,
                                         const HeldQuery& query);

}  // namespace gputrace
