// Reads where every thread of a live process stands.
//
// A thread that waits is never disturbed: /proc gives its call and its stack pointer. The kernel
// shows nothing of one that runs, so that is held by ptrace for as long as it takes to copy its
// stack, and only if it has of late neither waited, read nor written. A stop could cut such a call
// short. If this process dies meanwhile, the kernel lets the thread go.
#pragma once

#include <sys/types.h>

#include "tools/ledger/stall.h"
#include "tools/system/channels.h"
#include "tools/threads/pulse.h"

namespace gputrace::inspect {

// Fills in all but the times. With a `pulse`, as the monitor has, only threads that it has seen
// still are ever held, and of their native frames only those are kept that do not change.
Stall ReadThreadStacks(pid_t pid, const Pulse* pulse, Channels& channels, StackTable& table);

}  // namespace gputrace::inspect
