#include "interpose/log/recording.h"

namespace gputrace::interpose {

Lane* Recording::BorrowAfterLoss() {
  return ResumeAfterLoss() ? Lane::Borrow(thread_state.tid, thread_state.lane) : nullptr;
}

// An id is published only after its definition is committed, so no use of it can come earlier. Two
// threads may each define a call; both ids then name it.
uint64_t Recording::Define(Call& call) {
  const uint64_t generation = image_generation;  // A signal handler may fork at any point.
  const uint64_t id = last_call_id.fetch_add(1) + 1;
  if (!Write(format::Call{id, call.function_, call.resource_})) return 0;
  call.definition_.store(generation << 32 | id, std::memory_order_release);
  return id;
}

}  // namespace gputrace::interpose
