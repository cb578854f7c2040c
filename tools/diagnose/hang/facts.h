// What is concluded of a hang. docs/hangs.md gives the rules.
#pragma once

#include <optional>

#include "tools/diagnose/hang/chain.h"
#include "tools/diagnose/text.h"

namespace gputrace {

// The finding's `waits` are the chain from its end, and then the other ranks and bystanders.
struct Hang {
  Chain::End end = Chain::End::kStuck;
  size_t chained = 0;  // So many of the waits are of the chain.
  size_t circle = 0;
  Time length = 0;
  bool gave_up = false;  // A timeout ended it.
  std::optional<ProcessId> lost;
  const Raised* raised = nullptr;       // What had gone wrong in the process at the end.
  std::optional<Site> threads_started;  // In the parent, if a fork is the cause.
};

void Tell(const Hang& facts, Words& out);

// For a finding that has taken over the waits of a hang, or has its own: where the first stands.
void TellWhereItStands(const Waiter& waiter, Words& out);
// Empty if its line says all.
std::string CureOfWait(const Blame& blame, const Waiter& waiter);

// For NCCL's findings: where the main thread of each blamed process, and then of each other that
// it names, was last seen.
std::vector<Waiter> WaitsOfRanks(const Blame& blame, const Finding& finding);

}  // namespace gputrace
