// mlockall, for the program's memory alone. The kernel would hold the library's tables and the
// trace's window against `ulimit -l` too.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

// Comes before the real call.
void ExpectLockOfEverything(int flags);

struct LockOutcome {
  int result;
  uint64_t address_space;  // The program's own, if it was refused for that. Otherwise 0.
};

// Takes what the real call returned, with errno as it left it, and returns what it would untraced.
LockOutcome FinishLockOfEverything(int result, int flags);

}  // namespace gputrace::interpose
