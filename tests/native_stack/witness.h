// One stack as seen by Unwind and by glibc's backtrace.
#pragma once

#include <execinfo.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "interpose/stack/unwinder.h"
#include "tests/catch.h"

namespace gputrace::interpose {

// Keeps the call before it from becoming a jump.
inline void KeepFrame(const void* local = nullptr) { asm volatile("" : : "r"(local) : "memory"); }

inline uintptr_t InterruptedAt(const void* context) {
#if defined(__aarch64__)
  return static_cast<const ucontext_t*>(context)->uc_mcontext.pc;
#else
  return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
#endif
}

class Witness {
 public:
  // Safe in a signal handler once backtrace has run outside one.
  [[gnu::noinline]] void Capture() {
    our_count_ = Unwind(ours_);
    their_count_ = backtrace(theirs_.data(), kMaxFrames);
  }

  // Both leave out Capture, where the two calls differ. Ours are turned back into return addresses,
  // except the one that a signal `interrupted`.
  std::vector<uintptr_t> Ours(uintptr_t interrupted = 0) const {
    std::vector<uintptr_t> addresses;
    for (size_t i = 1; i < our_count_; ++i) {
      addresses.push_back(ours_[i] == interrupted ? ours_[i] : ours_[i] + 1);
    }
    return addresses;
  }

  std::vector<uintptr_t> Theirs() const {
    std::vector<uintptr_t> addresses;
    for (size_t i = 1; i < their_count_; ++i) {
      addresses.push_back(reinterpret_cast<uintptr_t>(theirs_[i]));
    }
    return addresses;
  }

  void CheckAgrees(size_t at_least, uintptr_t interrupted = 0) const {
    CHECK(our_count_ >= at_least);
    CHECK(Ours(interrupted) == Theirs());
  }

 private:
  static constexpr int kMaxFrames = 256;

  std::array<uintptr_t, kMaxFrames> ours_;
  std::array<void*, kMaxFrames> theirs_;
  size_t our_count_ = 0;
  size_t their_count_ = 0;
};

// For callbacks that take no argument.
inline thread_local Witness witness;

[[gnu::noinline]] inline void Capture() {
  witness.Capture();
  KeepFrame();
}

// Captures under `depth` frames of over a kibibyte each.
[[gnu::noinline]] inline void Recurse(int depth) {
  char padding[1024] = {};
  depth == 0 ? Capture() : Recurse(depth - 1);
  KeepFrame(padding);
}

}  // namespace gputrace::interpose
