// What no writer exceeds. A record past one of these is damage, so that a few bytes of a file
// cannot ask for a deep recursion or a large table. docs/safety.md lists them.
#pragma once

#include <cstdint>

namespace gputrace {

// The library keeps 512 Python frames and 256 native ones, and 4 threads' starts.
inline constexpr uint32_t kDeepestStack = 1024;
inline constexpr uint32_t kDeepestThreadStart = 16;
// Fds that a forked child gives only as ranges, beyond those that its parent is known to have had.
inline constexpr uint64_t kMostUnexplainedFds = 1 << 16;
// Of a mark, which leaves room to count on.
inline constexpr uint64_t kLastOrdinal = uint64_t{1} << 62;
// What such a record counts for, when its own size is not at hand.
inline constexpr uint64_t kRefusedRecordSize = 8;

}  // namespace gputrace
