#include "interpose/system/patience.h"

#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>

#include "interpose/system/clock.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

constexpr uint64_t kBetweenTurns = 100'000;
constexpr uint64_t kLongestNap = kSecond / 2;
constexpr uint64_t kLeastCounted = 1000;

std::atomic<uint64_t> last_turn;

// How long it is until this waiter's.
uint64_t TakeTurn() {
  const uint64_t now = Now();
  uint64_t last = last_turn.load();
  uint64_t turn = 0;
  do {
    turn = std::min(std::max(last, now) + kBetweenTurns, now + kLongestNap);
  } while (!last_turn.compare_exchange_weak(last, turn));
  return turn - now;
}

}  // namespace

bool Patience::Nap() {
  if (slept_ >= bound_) return false;
  const uint64_t nap = TakeTurn();
  // The kernel leaves what remains here, if a signal comes. Not nanosleep, which would spoil the
  // restart of a call that `gputrace attach` interrupted.
  timespec rest = {.tv_nsec = static_cast<long>(nap)};
  const bool interrupted = Sys(SYS_ppoll, nullptr, 0, &rest, nullptr, 0) == -EINTR;
  slept_ += interrupted ? std::max(nap - rest.tv_nsec, kLeastCounted) : nap;
  return true;
}

}  // namespace gputrace::interpose
