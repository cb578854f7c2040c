// The library's calls of memcpy and its like, the compiler's included, go to libc's own. A
// sanitizer would otherwise take them, and report our reading of stacks, or lanes that threads take
// turns at, as the program's bugs.
#pragma once

namespace gputrace::interpose {

// Until this is called, they go to plain loops.
void FindFastStrings();

}  // namespace gputrace::interpose
