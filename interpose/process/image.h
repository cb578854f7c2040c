// Whether this process image is being traced, and what each of its threads must remember.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "trace_format/layout.h"
#include "trace_format/mailbox.h"

namespace gputrace::interpose {

struct ThreadState {
  uint32_t tid = 0;
  uint32_t lane = 0;
  uint64_t last_time = 0;
  uint32_t started_by = 0;  // A stack, and how many such stacks it is nested in.
  uint32_t start_depth = 0;
  // Nonzero while this memory may be that of a child: a vfork child shares it, and a forked one
  // runs other libraries' fork handlers first.
  uint32_t sharing = 0;
  uint32_t fork_number = 0;
  uint32_t vfork_depth = 0;
  bool child_is_sandboxed = false;  // The child that shares this memory has a seccomp filter.
  std::array<uintptr_t, 4> vfork_returns = {};
  // A CUDA runtime call in progress, and what the driver has recorded beneath it.
  const char* runtime_call = nullptr;
  uint64_t driver_key = 0;
  bool driver_refused = false;
  const void* forwarding = nullptr;  // The library call whose real function is running.
  // For an attachable image.
  bool switching = false;  // This thread is arming or disarming it.
  uint32_t log_uses = 0;
  const uintptr_t* load_return_slot = nullptr;  // Of a dlopen whose modules are not redirected yet.
};

extern constinit thread_local ThreadState thread_state;

enum class Role { kUntraced, kTraced, kVforkChild };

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

// Starts tracing if this is the image's first hook, or a forked child's.
Role FindRole();

inline Role CurrentRole() {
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

enum class Birth {
  kFirst,
  kForked,
  kFollowed,  // An attached process ran this program.
  kMidLife,
  kResumed,  // Its last file was truncated.
};

format::FileHeader DescribeImage();

// Makes the image's file in RunFolder(), and writes what it begins with. Returns 0 or -errno. The
// last three sorts of birth run with fds of their own, and leave MarkTraced to the caller.
long BeginFile(const format::FileHeader& header, Birth birth);
void MarkTraced();

// From here on the library makes no system call, and hooks only pass their calls on.
void EndImage(format::Stop why, int error);

// Differs from the parent's in a forked child, whose file must define everything anew.
extern uint32_t image_generation;

// Ids of calls, and of code, frames and stacks. The former are few and stay one byte long.
extern std::atomic<uint32_t> last_call_id;
extern std::atomic<uint32_t> last_stack_id;

// The fork handlers. Hooks call them around the ways of forking that run no handlers.
void BeforeFork();
void AfterFork();

// False until the constructor has run.
bool HasForkHandlers();

}  // namespace gputrace::interpose
