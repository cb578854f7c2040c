// The unit of every time in the command.
#pragma once

#include <cstdint>

namespace gputrace {

using Time = int64_t;  // Nanoseconds. In the ledger, since the run began.

inline constexpr Time kMillisecond = 1'000'000;
inline constexpr Time kSecond = 1'000'000'000;

}  // namespace gputrace
