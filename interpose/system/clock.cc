#include "interpose/system/clock.h"

#include <ctime>

#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

int (*fast_clock)(clockid_t, timespec*);

uint64_t Read(clockid_t clock) {
  timespec time = {};
  if (fast_clock == nullptr || fast_clock(clock, &time) != 0) Sys(SYS_clock_gettime, clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

void UseFastClock(void* function) { fast_clock = reinterpret_cast<decltype(fast_clock)>(function); }

[[gnu::hot]] uint64_t Now() { return Read(CLOCK_MONOTONIC); }
[[gnu::hot]] uint64_t CoarseNow() { return Read(CLOCK_MONOTONIC_COARSE); }
uint64_t WallTime() { return Read(CLOCK_REALTIME); }

}  // namespace gputrace::interpose
