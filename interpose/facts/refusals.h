// Facts about failed calls.
#pragma once

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// Whether the error means that a process or the system ran out of fds or memory.
constexpr bool IsExhaustion(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM;
}

// Fills in the call and the stack.
void RecordRefusal(Recording& recording, Call& call, format::Refuse refusal);

// The same, followed by the kernel's own counts and the monitor's snapshot and look, since the
// process may be gone a moment later. Those are rate-limited.
void RecordExhaustion(Recording& recording, Call& call, const format::Refuse& refusal);

// Whether this image has run out of anything.
bool WasRefused();

// For a call whose successes are not recorded: notes the first one after a refusal.
void RecordRecovery(Call& call);

}  // namespace gputrace::interpose
