// The addresses of the sampled blocks that are still in use. Blocks get no header, so this is all
// that tells `free` whether it has anything to record. Nothing here waits, and a fork at any moment
// leaves the child a usable set.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace gputrace::interpose {

class SampledSet {
 public:
  // False for nearly every address that is not in the set, and never for one that is.
  bool MayHold(uintptr_t address) const {
    return counters_[CounterOf(address)].load(std::memory_order_relaxed) != 0;
  }

  // The caller owns the block, so no other thread adds or removes its address. False if there is no
  // room.
  bool Add(uintptr_t address, uint64_t weight);

  // The weight that it was added with.
  std::optional<uint64_t> Remove(uintptr_t address);

 private:
  static constexpr int kCounterBits = 18;
  static constexpr int kFirstLevelBits = 9;
  static constexpr int kLevels = 5;  // Each is eight times the last: 19 million slots in all.
  static constexpr size_t kSlots = 8;

  struct alignas(64) Bucket {
    std::array<std::atomic<uintptr_t>, kSlots> addresses;
    std::array<uint64_t, kSlots> weights;
  };

  // Neighbouring blocks share a cache line of counters, as they tend to be freed together. The same
  // place in two threads' arenas does not.
  static size_t CounterOf(uintptr_t address) {
    return ((address >> 7) + (address >> (7 + kCounterBits)) * 40503) % (size_t{1} << kCounterBits);
  }

  // Null if the level is not mapped, and `grow` is not set or fails.
  Bucket* BucketOf(uintptr_t address, int level, bool grow);
  void Count(uintptr_t address, int change);

  std::array<std::atomic<uint8_t>, size_t{1} << kCounterBits> counters_;
  // An address has one bucket in each level, and goes in the first that has room. So nothing ever
  // moves, and a slot is free again as soon as it is cleared.
  std::array<Bucket, size_t{1} << kFirstLevelBits> first_level_ = {};
  std::array<std::atomic<Bucket*>, kLevels - 1> further_levels_;
};

}  // namespace gputrace::interpose
