#include "interpose/heap/sampled_set.h"

#include <sys/mman.h>

#include "interpose/system/intern_table.h"
#include "interpose/system/kernel.h"
#include "interpose/system/own_mappings.h"

namespace gputrace::interpose {

SampledSet::Bucket* SampledSet::BucketOf(uintptr_t address, int level, bool grow) {
  const int bits = kFirstLevelBits + 3 * level;
  // As with the counters, neighbouring blocks have neighbouring buckets.
  const size_t page = Mix(Mix(level, address >> 12), 0) >> (64 - bits);
  const size_t index = (page + (address >> 7) % 32) % (size_t{1} << bits);
  if (level == 0) return &first_level_[index];
  std::atomic<Bucket*>& published = further_levels_[level - 1];
  Bucket* buckets = published.load(std::memory_order_acquire);
  if (buckets == nullptr) {
    if (!grow) return nullptr;
    const size_t size = sizeof(Bucket) << bits;
    const long memory = MapOwnMemory(size, MAP_NORESERVE);
    if (memory < 0) return nullptr;
    Sys(SYS_madvise, memory, size, MADV_NOHUGEPAGE);  // A new level is nearly empty for long.
    if (published.compare_exchange_strong(buckets, reinterpret_cast<Bucket*>(memory))) {
      buckets = reinterpret_cast<Bucket*>(memory);
    } else {
      UnmapOwn(reinterpret_cast<void*>(memory), size);
    }
  }
  return buckets + index;
}

// A counter that has been full has lost count, and stays full.
void SampledSet::Count(uintptr_t address, int change) {
  std::atomic<uint8_t>& counter = counters_[CounterOf(address)];
  uint8_t seen = counter.load(std::memory_order_relaxed);
  while (seen != UINT8_MAX && !counter.compare_exchange_weak(seen, seen + change)) {
  }
}

bool SampledSet::Add(uintptr_t address, uint64_t weight) {
  Count(address, 1);
  for (int level = 0; level < kLevels; ++level) {
    Bucket* bucket = BucketOf(address, level, true);
    if (bucket == nullptr) break;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      uintptr_t seen = bucket->addresses[slot].load(std::memory_order_relaxed);
      if (seen != 0 || !bucket->addresses[slot].compare_exchange_strong(seen, address)) continue;
      bucket->weights[slot] = weight;
      return true;
    }
  }
  Count(address, -1);
  return false;
}

std::optional<uint64_t> SampledSet::Remove(uintptr_t address) {
  if (address == 0) return std::nullopt;
  for (int level = 0; level < kLevels; ++level) {
    Bucket* bucket = BucketOf(address, level, false);
    if (bucket == nullptr) break;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (bucket->addresses[slot].load(std::memory_order_relaxed) != address) continue;
      const uint64_t weight = bucket->weights[slot];
      bucket->addresses[slot].store(0, std::memory_order_release);
      Count(address, -1);
      return weight;
    }
  }
  return std::nullopt;
}

}  // namespace gputrace::interpose
