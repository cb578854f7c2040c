// The kernel's clocks, past libc and anything preloaded over it, such as libfaketime.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

inline constexpr uint64_t kMillisecond = 1'000'000;
inline constexpr uint64_t kSecond = 1'000'000'000;

// Takes the vDSO's clock_gettime, or null. Until then each reading is a system call.
void UseFastClock(void* function);

uint64_t Now();
uint64_t CoarseNow();  // Up to a scheduler tick behind, and much cheaper.
uint64_t WallTime();

}  // namespace gputrace::interpose
