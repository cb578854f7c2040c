// Which Python thread another one waits for. The kernel sees only a futex.
#pragma once

#include <map>

#include "tools/threads/remote.h"

namespace gputrace::inspect {

struct LockHolder {
  pid_t thread = 0;  // By the process's own id.
  bool joined = false;
};

// `threads` have their frames, and some of them wait on `futexes`. A plain Lock has no owner, so
// that is known only if a `with` statement holds it.
std::map<pid_t, LockHolder> FindLockHolders(Remote& remote,
                                            const std::map<pid_t, PythonThread>& threads,
                                            const std::map<pid_t, Address>& futexes);

}  // namespace gputrace::inspect
