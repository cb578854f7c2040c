#include "tools/replay/step_clock.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace gputrace {

void StepClock::Note(uint64_t thread, StackId stack, uint64_t path, const Staging& staging) {
  if (staging.backward) {
    MeetModel(thread);
    if (!std::exchange(after_backward_, true)) usual_returns_ = std::exchange(returns_, 0);
    has_backward_ = worked_ = true;
  } else if (staging.stage == Stage::kModel) {
    ++model_tensors_;
  } else if (staging.model_call != 0) {
    return NoteForward(thread, stack, path, staging);
  } else if (staging.stage == Stage::kPlain || staging.stage == Stage::kForward) {
    if (staging.in_bulk || (has_model_ && thread != lead_)) return;
    NotePlain(stack);
  }
  call_ = 0;
}

void StepClock::MeetModel(uint64_t thread) {
  if (std::exchange(has_model_, true)) return;
  first_tick_ = ++tick_;
  lead_ = thread;
  returns_ = 0;
}

void StepClock::NoteForward(uint64_t thread, StackId stack, uint64_t path, const Staging& staging) {
  MeetModel(thread);
  // Threads that run at once would seem to come back all the time.
  if (std::exchange(lead_, thread) != thread) {
    calls_.clear();
    prelude_.clear();
    call_ = 0;
  }
  if (staging.model_call != call_) {
    if (calls_.contains(staging.model_call)) ComeBack();
    call_ = staging.model_call;
    opening_ = stack;
    opening_path_ = path;
    reopenings_ = 0;
  } else if (path == opening_path_ && model_tensors_ != 0) {
    // With nothing between two calls, they look like two like layers. But each layer has weights.
    if (staging.embeds ? stack == opening_ : ++reopenings_ > 2 * model_tensors_) ComeBack();
  }
  calls_.insert(call_);
  worked_ = true;
}

void StepClock::NotePlain(StackId stack) {
  if ((worked_ || !has_model_) && prelude_.contains(stack)) ComeBack();
  if (!worked_) prelude_.insert(stack);
}

void StepClock::ComeBack() {
  if (!std::exchange(after_backward_, false) && ++returns_ <= usual_returns_ + usual_returns_ / 2)
    return;
  ++tick_;
  prelude_.clear();
  calls_.clear();
  worked_ = false;
}

void StepClock::Transfer(Archive& a, const StackTable& stacks) {
  std::vector<StackId> prelude(prelude_.begin(), prelude_.end());
  std::vector<uint32_t> calls(calls_.begin(), calls_.end());
  std::ranges::sort(prelude);
  std::ranges::sort(calls);
  a(tick_, first_tick_, has_model_, has_backward_, model_tensors_, lead_, StackRef(prelude),
    Ref(Archive::kPythonFrames, calls), worked_, Ref(Archive::kPythonFrames, call_),
    StackRef(opening_), reopenings_, after_backward_, returns_, usual_returns_);
  prelude_.insert(prelude.begin(), prelude.end());
  calls_.insert(calls.begin(), calls.end());
  opening_path_ = stacks.PathOf(opening_);
}

}  // namespace gputrace
