// System calls that bypass libc. They set no errno, are no cancellation points, and cannot land in
// a hook, ours or another preloaded library's.
#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "interpose/arch/context_mark.h"
#include "interpose/arch/cpu.h"

namespace gputrace::interpose {

template <typename T>
long SyscallArgument(T value) {
  if constexpr (std::is_null_pointer_v<T>) {
    return 0;
  } else if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Returns -errno on failure.
template <typename... Args>
long Sys(long number, Args... args) {
  return RawSyscall(number, SyscallArgument(args)...);
}

inline constexpr size_t kKernelSigsetSize = 8;

// Whether the bytes can be read right now, at one system call a page. The kernel copies a signal
// set in before it rejects the invalid operation, so the error tells which it met.
inline bool Readable(uintptr_t address, size_t size = 1) {
  if (address < kLeastPageSize || address + size < address) return false;
  for (uintptr_t page = PageOf(address); page < address + size; page += PageSize()) {
    if (Sys(SYS_rt_sigprocmask, -1, page, nullptr, kKernelSigsetSize) != -EINVAL) return false;
  }
  return true;
}

// While one lives, no signal handler runs on this thread, so none can re-enter or jump out.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    const uint64_t all = ~uint64_t{0};
    Sys(SYS_rt_sigprocmask, kSetMask, &all, &saved_, kKernelSigsetSize);
    MarkContext(false);  // SIGBUS is among them: see MappedAccess.
  }
  ~SignalsBlocked() { Sys(SYS_rt_sigprocmask, kSetMask, &saved_, nullptr, kKernelSigsetSize); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  static constexpr int kSetMask = 2;  // SIG_SETMASK
  uint64_t saved_ = 0;
};

}  // namespace gputrace::interpose
