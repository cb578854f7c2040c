// A fixed-size map from hashes to values that never waits. When it is full it forgets, and what it
// forgot is defined again.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace gputrace::interpose {

constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  const uint64_t product = (hash ^ value) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

// A slot holds its value and (hash ^ value), so one that two writers tore matches no hash.
template <size_t kBuckets>
class InternTable {
 public:
  // 0 if absent.
  uint64_t Find(uint64_t hash) const {
    for (const Slot& slot : BucketOf(*this, hash)) {
      const uint64_t value = slot.value.load(std::memory_order_acquire);
      if ((slot.check.load(std::memory_order_relaxed) ^ value) == hash) return value;
    }
    return 0;
  }

  void Prefetch(uint64_t hash) const { __builtin_prefetch(&BucketOf(*this, hash)); }

  void Store(uint64_t hash, uint64_t value) {
    auto& bucket = BucketOf(*this, hash);
    Slot* chosen = &bucket[Mix(hash, value) % bucket.size()];
    for (Slot& slot : bucket) {
      if (slot.value.load(std::memory_order_relaxed) == 0) chosen = &slot;
    }
    chosen->check.store(hash ^ value, std::memory_order_relaxed);
    chosen->value.store(value, std::memory_order_release);
  }

 private:
  struct Slot {
    std::atomic<uint64_t> check;
    std::atomic<uint64_t> value;
  };

  static auto& BucketOf(auto& self, uint64_t hash) {
    return self.buckets_[(hash >> 32) % kBuckets];
  }

  alignas(64) std::array<std::array<Slot, 4>, kBuckets> buckets_;
};

}  // namespace gputrace::interpose
