// What each thread must remember.
#pragma once

#include <array>
#include <cstdint>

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

}  // namespace gputrace::interpose
