// Calling the function that a hook stands before, or any other that libc may lack.
#pragma once

#include <atomic>
#include <type_traits>

#include "interpose/loader/symbols.h"
#include "interpose/log/recording.h"

namespace gputrace::interpose {

inline constexpr std::string_view kNoResource;
inline constexpr long kNoSyscall = -1;

// It comes first in a hook, where the hook's entry reads it.
struct RealFunction {
  std::atomic<void*> real_ = nullptr;
};

template <typename Signature>
class Hook : RealFunction, public Call {
 public:
  constexpr Hook(const char* function, std::string_view resource, long syscall,
                 const char* version = nullptr)
      : Call(function, resource), syscall_(syscall), version_(version) {}

  // Null if this glibc lacks it.
  Signature* real() {
    void* found = real_.load(std::memory_order_relaxed);
    if (found == nullptr) [[unlikely]] {
      found = Resolve();
    }
    return reinterpret_cast<Signature*>(found);
  }

  template <typename... Args>
  auto operator()(Args... args) {
    using Result = std::invoke_result_t<Signature*, Args...>;
    // An order is obeyed before the call, whose result would otherwise be in the baseline too.
    if (attachable) CurrentRole();
    if (Signature* function = real()) [[likely]] {
      return function(args...);
    }
    // A weak reference bound to the hook, on a glibc older than the function.
    long result = -ENOSYS;
    if constexpr (sizeof...(args) <= 6) {
      if (syscall_ != kNoSyscall) result = Sys(syscall_, args...);
    }
    if (result < 0) errno = static_cast<int>(-result);
    if constexpr (std::is_integral_v<Result>) {
      return static_cast<Result>(result < 0 ? -1 : result);
    } else {
      return Result();
    }
  }

 private:
  [[gnu::noinline]] void* Resolve() {
    const ErrnoKept errno_kept;
    void* found = FindNext(function(), version_);
    real_.store(found, std::memory_order_relaxed);
    return found;
  }

  long syscall_;
  const char* version_;
};

}  // namespace gputrace::interpose
