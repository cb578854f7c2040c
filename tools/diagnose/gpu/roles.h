// What each of a process's tensors is for. Its own objects tell best, then what a tensor outlived,
// and else its stack and its age.
#pragma once

#include <map>
#include <vector>

#include "tools/diagnose/blame.h"
#include "tools/ledger/stages.h"

namespace gputrace {

class Roles {
 public:
  // As of a moment in that step.
  Roles(const Blame& blame, ProcessId process, const StepState& state);

  // The parts of the holding, each with its role. What is known of so many tensors is used up by
  // them, so give the oldest first.
  std::vector<Holding> Take(const Holding& holding);

  // Of one tensor, whatever others there are.
  TensorRole Likely(StackId stack, uint64_t size, const Births& births);

 private:
  TensorRole ByStack(StackId stack, uint64_t size, const Births& births);
  bool IsComprehension(StackId stack, const Births& births) const;
  bool IsOfModuleClass(StackId stack) const;

  const Blame& blame_;
  const StackTable& stacks_;
  Stages stages_;
  StepState state_;
  std::map<uint64_t, std::vector<TensorSort>> sorts_;  // By path.
  std::set<std::pair<std::string, std::string>> module_classes_;
  bool optimizer_known_ = false;
};

// Storages count without their rounding, where that is known.
std::vector<Holding> TensorsByRole(const Blame& blame, const CardUser& user);

// What `tensors` leave of `live` is among the other.
TensorSplit SplitOf(const Blame& blame, const std::vector<Holding>& tensors, uint64_t live);

}  // namespace gputrace
