// What a thread's system call waits for, and who could end that.
#pragma once

#include <map>

#include "tools/ledger/stall.h"
#include "tools/system/channels.h"
#include "tools/system/tasks.h"
#include "tools/threads/remote.h"

namespace gputrace::inspect {

// A process's threads: from the id that it knows each by, to ours.
using ThreadIds = std::map<pid_t, pid_t>;

// Fills in the wait, and its holder, peers or object.
void DescribeWait(const BlockedCall& call, Remote& remote, const ThreadIds& ids, Channels& channels,
                  ThreadStack& thread);

}  // namespace gputrace::inspect
