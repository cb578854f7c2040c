// Whether the calling thread is to record.
#pragma once

#include <atomic>
#include <cstdint>

#include "interpose/state/attach.h"
#include "interpose/state/thread.h"

namespace gputrace::interpose {

enum class Role { kUntraced, kTraced, kVforkChild };

extern const std::atomic<uint32_t> kNotTraced;

// Points to a 1 while this image is traced, which the kernel zeroes in any forked child. While it
// is dormant, points to its mailbox's bell.
extern std::atomic<const std::atomic<uint32_t>*> traced_flag asm("gputrace_traced_flag");
static_assert(format::kAsleep == 2, "as in ENTRY_PAST_DORMANT");

// An attached image records while this word of the control page holds the token. For any other
// image the token is 0.
extern std::atomic<const std::atomic<uint32_t>*> lease;
extern std::atomic<uint32_t> lease_token;

uint32_t ReadLease();

inline bool LeaseHolds() {
  const uint32_t token = lease_token.load(std::memory_order_acquire);
  return token == 0 || ReadLease() == token;
}

// The library's only calls upward, which startup/ defines: any hook may be the one that has to
// begin a file. They cannot be registered, since a hook may run before any constructor.
//
// Starts tracing if this is the image's first hook, or a forked child's, and obeys an attach.
[[gnu::cold]] Role FindRole();
// For a thread that got no lane. Marks the lost file, and if it was truncated begins another, as an
// attach would. Returns whether a lane may be had now.
bool ResumeAfterLoss();

[[gnu::always_inline]] inline Role CurrentRole() {
  const uint32_t flag =
      traced_flag.load(std::memory_order_acquire)->load(std::memory_order_relaxed);
  if (flag == format::kAsleep) return Role::kUntraced;
  const bool plain = thread_state.sharing == 0 && thread_state.fork_number == 0 &&
                     thread_state.load_return_slot == nullptr;
  return flag != 0 && plain && LeaseHolds() ? Role::kTraced : FindRole();
}

inline bool Dormant() {
  return traced_flag.load(std::memory_order_acquire)->load(std::memory_order_relaxed) ==
         format::kAsleep;
}

// Whether the image is traced or could come to be. What a look-up hands out now is then ours.
bool MayBeTraced();

// How many LogUses there are.
extern std::atomic<int> log_users;

// Keeps the log from being closed or replaced. Only an attachable image ever does either.
class LogUse {
 public:
  LogUse() = default;
  ~LogUse() {
    if (counted_) Leave();
  }
  LogUse(const LogUse&) = delete;
  LogUse& operator=(const LogUse&) = delete;

  // For a thread that has found itself traced. False if that has just ended.
  bool Begin() {
    counted_ = attachable;
    return !counted_ || Enter();
  }

 private:
  static bool Enter();
  static void Leave();

  bool counted_ = false;
};

}  // namespace gputrace::interpose
