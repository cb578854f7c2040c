// One function of the process's allocator, and the three shapes that their hooks take.
#pragma once

#include <atomic>
#include <cstddef>

#include "interpose/heap/sampler.h"

namespace gputrace::interpose {

class HeapFunction {
 public:
  constexpr HeapFunction(const char* symbol, const char* name)
      : symbol_(symbol), samples_(name, format::kHeap), refusals_(name, format::kMapping) {}

  const char* symbol() const { return symbol_; }

  // Unless bound, what the caller would have reached without this library.
  void* real() {
    void* found = real_.load(std::memory_order_relaxed);
    return found != nullptr ? found : Resolve();
  }

  // A sanitizer names a block by its callers, and knows the loader's blocks by theirs. A hook must
  // therefore jump to its function, and leave no frame.
  bool StandsAside() {
    if (real_.load(std::memory_order_acquire) == nullptr) Resolve();
    return stands_aside_.load(std::memory_order_relaxed);
  }

  void Bind(void* real) { real_.store(real); }

  template <typename Result, typename... Args>
  [[gnu::always_inline]] Result Forward(Args... args) {
    return reinterpret_cast<Result (*)(Args...)>(real())(args...);
  }

  // Counts the block that `allocate` returns. `error` is for a function that leaves errno alone.
  [[gnu::always_inline]] void* Allocate(size_t size, auto allocate, const int* error = nullptr) {
    if (StandsAside()) [[unlikely]] {
      return allocate();
    }
    const uint64_t before = thread_sampler.Progress();
    void* block = allocate();
    if (block == nullptr || refusals_.refused.load(std::memory_order_relaxed)) [[unlikely]] {
      RecordOutcome(block != nullptr, size, error);
      if (block == nullptr) return nullptr;
    }
    if (ReachesSample(size, before)) [[unlikely]] {
      Sample(samples_, block, size, __builtin_return_address(0));
    }
    return block;
  }

  template <typename... Args>
  [[gnu::always_inline]] void Free(void* block, Args... rest) {
    void* found = real_.load(std::memory_order_relaxed);
    if (MayBeSampled(block) || found == nullptr) [[unlikely]] {
      return ReleaseAndFree(block, rest...);
    }
    reinterpret_cast<void (*)(void*, Args...)>(found)(block, rest...);
  }

  // The new block is a new allocation, with its own chance and stack. A size of 0 may free.
  [[gnu::always_inline]] void* Reallocate(void* old, size_t size, auto reallocate) {
    if (StandsAside()) [[unlikely]] {
      return reallocate();
    }
    const uint64_t weight = MayBeSampled(old) ? ReleaseSample(samples_, old).value_or(0) : 0;
    return Allocate(size, [&] {
      void* block = reallocate();
      if (weight != 0 && block == nullptr && size != 0) KeepSample(old, weight);
      return block;
    });
  }

 private:
  [[gnu::cold]] void* Resolve();
  [[gnu::cold]] void RecordOutcome(bool succeeded, size_t size, const int* error);

  // Apart, so that the usual free needs no frame.
  template <typename... Args>
  [[gnu::noinline]] void ReleaseAndFree(void* block, Args... rest) {
    ReleaseSample(samples_, block);
    Forward<void>(block, rest...);
  }

  std::atomic<void*> real_ = nullptr;
  std::atomic<bool> stands_aside_ = false;
  const char* symbol_;
  Call samples_;
  Call refusals_;
};

// SIZE_MAX if it overflows, which no allocator grants.
inline size_t ArraySize(size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

}  // namespace gputrace::interpose
