#include "interpose/system/patience.h"

#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <ctime>

#include "interpose/system/clock.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

constexpr uint64_t kBetweenTurns = 100'000;
constexpr uint64_t kLongestNap = kSecond / 2;

std::atomic<uint64_t> last_turn;

// How long it is until this waiter's.
uint64_t TakeTurn(uint64_t now) {
  uint64_t last = last_turn.load();
  uint64_t turn = 0;
  do {
    turn = std::min(std::max(last, now) + kBetweenTurns, now + kLongestNap);
  } while (!last_turn.compare_exchange_weak(last, turn));
  return turn - now;
}

}  // namespace

bool Patience::Nap() {
  if (waited_ >= bound_) return false;
  const uint64_t start = Now();
  const uint64_t nap = TakeTurn(start);
  // Not nanosleep, which would spoil the restart of a call that `gputrace attach` interrupted.
  timespec pause = {.tv_nsec = static_cast<long>(nap)};
  Sys(SYS_ppoll, nullptr, 0, &pause, nullptr, 0);
  waited_ += std::min(Now() - start, 2 * nap);
  return true;
}

}  // namespace gputrace::interpose
