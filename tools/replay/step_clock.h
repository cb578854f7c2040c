// Counts the steps of a job that marks none, from the order in which it makes its tensors.
//
// A step begins when the job comes back to where it was: to a call of a model, or to a line that
// ran before the model did. A model's own loop over its layers is no such thing. Until a model has
// run, any line that runs again begins a step, and all that counts as setup afterwards.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_set.h"
#include "tools/ledger/stages.h"
#include "tools/replay/saved/archive.h"

namespace gputrace {

class StepClock {
 public:
  // For each new tensor. `path` is that of its stack.
  void Note(uint64_t thread, StackId stack, uint64_t path, const Staging& staging);

  // A tick is a step as it was counted at the time, the setup's included.
  uint64_t tick() const { return tick_; }
  uint64_t StepOf(uint64_t tick) const { return tick < first_tick_ ? 0 : tick - first_tick_ + 1; }
  uint64_t step() const { return StepOf(tick_); }
  bool has_model() const { return has_model_; }
  bool has_backward() const { return has_backward_; }
  uint64_t lead() const { return lead_; }

  void Transfer(Archive& a, const StackTable& stacks);

 private:
  void NoteForward(uint64_t thread, StackId stack, uint64_t path, const Staging& staging);
  void NotePlain(StackId stack);
  void MeetModel(uint64_t thread);
  void ComeBack();

  uint64_t tick_ = 1;
  uint64_t first_tick_ = 1;
  bool has_model_ = false;
  bool has_backward_ = false;
  uint64_t model_tensors_ = 0;
  uint64_t lead_ = 0;  // The thread that called a model last. The others only feed it.

  // Of this step.
  absl::flat_hash_set<StackId> prelude_;  // The stacks before any model.
  absl::flat_hash_set<uint32_t> calls_;
  bool worked_ = false;

  // Of the call of a model that is under way.
  uint32_t call_ = 0;
  StackId opening_ = 0;  // Its first tensor's.
  uint64_t opening_path_ = 0;
  uint64_t reopenings_ = 0;

  // A loop of the user's over layers or time comes back this often for each backward pass.
  bool after_backward_ = false;
  uint64_t returns_ = 0;
  uint64_t usual_returns_ = 0;
};

}  // namespace gputrace
