// Counts the steps of a job that marks none and makes no tensor on a GPU: the times that its main
// thread comes back to an optimizer, and to a DataLoader. Only what is recorded every time may
// count, or steps would be missed.
#pragma once

#include "tools/replay/context.h"
#include "tools/replay/stack_roles.h"

namespace gputrace {

class Rhythm {
 public:
  Rhythm(const Context& context, StackRoles& roles) : context_(context), roles_(roles) {}

  // For a large block, or a segment from another process.
  void Acquired(StackId stack) {
    Training& training = context_.ledger.processes[context_.process].training;
    const StackRoles::Part part = roles_.PartOf(stack);
    if (std::exchange(last_, part) == part || part == StackRoles::Part::kOther) return;
    Series& beats = part == StackRoles::Part::kOptimizer ? training.updates : training.batches;
    beats.Add(context_.now, beats.empty() ? 1 : beats.points().back().value + 1);
  }

  bool in_loader() const { return last_ == StackRoles::Part::kLoader; }
  // The last batch has gone.
  void UnmappedSegment() { last_ = StackRoles::Part::kOther; }

  void Transfer(Archive& a) { a(UpTo(last_, StackRoles::Part::kLoader)); }

 private:
  Context context_;
  StackRoles& roles_;
  StackRoles::Part last_ = StackRoles::Part::kOther;
};

}  // namespace gputrace
