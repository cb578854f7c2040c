// A lock for work that is rare and short, and never includes a call into the program or libc.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <ctime>

#include "interpose/system/kernel.h"

namespace gputrace::interpose {

// Signals are blocked while it is held, so a handler never waits for its own thread.
class RareLock {
 public:
  // Gives up when one holder keeps it for some seconds: one that is stuck on a dead file server
  // must not stop every thread.
  class Hold {
   public:
    explicit Hold(RareLock& lock) : lock_(lock), held_(lock.Take()) {}
    ~Hold() {
      if (held_) lock_.Release();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;

    bool held() const { return held_; }

   private:
    SignalsBlocked blocked_;
    RareLock& lock_;
    bool held_;
  };

  // Only for a forked child that has no other thread yet.
  void Reset() { state_.store(kFree); }

 private:
  enum State : uint32_t { kFree, kTaken, kAwaited };
  static constexpr int kMostSeconds = 5;

  bool Take() {
    State free = kFree;
    return state_.compare_exchange_strong(free, kTaken) || Await();
  }

  // A second at a time, so that a process that is stopped meanwhile uses up only one.
  [[gnu::cold]] bool Await() {
    for (int seconds = 0; state_.exchange(kAwaited) != kFree;) {
      const uint32_t before = releases_.load();
      const timespec second = {.tv_sec = 1};
      const long result = Sys(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, uint32_t{kAwaited}, &second);
      if (releases_.load() != before) {
        seconds = 0;
      } else if (result == -ETIMEDOUT && ++seconds == kMostSeconds) {
        return false;
      }
    }
    return true;
  }

  void Release() {
    releases_.fetch_add(1);
    if (state_.exchange(kFree) == kAwaited) Sys(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }

  std::atomic<State> state_;
  std::atomic<uint32_t> releases_;
};

}  // namespace gputrace::interpose
