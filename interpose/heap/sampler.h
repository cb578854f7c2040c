// Picks allocations by their bytes, and records those and their frees. What is inline here is all
// that any other call pays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "interpose/heap/sampled_set.h"
#include "interpose/log/recording.h"
#include "trace_format/records/heap.h"

namespace gputrace::interpose {

struct ThreadSampler {
  // Changes with every allocation, which tells a hook that another beneath it has counted one.
  uint64_t Progress() const { return distance + random; }

  uint64_t distance = 0;  // In bytes, to the next sample.
  uint64_t random = 0;
  uint32_t generation = 0;  // Of the image that `random` was seeded for.
  bool drawn = false;       // Whether `distance` is a random one.
};

extern constinit thread_local ThreadSampler thread_sampler;
extern constinit SampledSet sampled_blocks;

// What GPUTRACE_HEAP asks for, or 0 for no sampling. It complains of a bad value.
uint64_t HeapIntervalSetting();

// Nothing is sampled before this, nor after it unless `frees_seen`. `sampler.allocator` must last.
void StartSampling(const format::HeapSampler& sampler, bool frees_seen);

// Whether an allocation of `size` needs `Sample`. `before` is the thread's progress before the real
// call: an allocator may build one function on another, and the inner hook has then counted it.
inline bool ReachesSample(size_t size, uint64_t before) {
  if (thread_sampler.Progress() != before) return false;
  if (size >= thread_sampler.distance) [[unlikely]] {
    return true;
  }
  thread_sampler.distance -= size;
  return false;
}

// After the real call. `caller` is the hook's return address.
void Sample(Call& call, const void* block, size_t size, const void* caller);

inline bool MayBeSampled(const void* block) {
  return sampled_blocks.MayHold(reinterpret_cast<uintptr_t>(block));
}

// Before the real call. Returns the block's weight, if it was sampled.
std::optional<uint64_t> ReleaseSample(Call& call, const void* block);

// Undoes that, after a realloc has failed.
void KeepSample(const void* block, uint64_t weight);

}  // namespace gputrace::interpose
