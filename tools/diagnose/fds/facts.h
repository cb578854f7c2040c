// What is concluded of a shortage of fds.
#pragma once

#include "tools/diagnose/text.h"

namespace gputrace {

struct OutOfFds {
  Time span = 0;  // From the first of the top holder's to its last.
};

// At a limit of the machine's or the user's.
struct OutOfSystemFds {
  uint64_t open = 0;  // In the process.
};

void Tell(const OutOfFds& facts, Words& out);
void Tell(const OutOfSystemFds& facts, Words& out);

}  // namespace gputrace
