// Frame rules by address, shared by all threads.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "interpose/stack/frame_rule.h"

namespace gputrace::interpose {

// Nobody waits: an entry that is being written is a miss to readers and skipped by other writers.
// One whose writer never finishes (a fork, a jump out of a signal handler) just stays unused.
class RuleCache {
 public:
  // Each load acquires, so the second reading of the version comes after all the others.
  bool Find(uintptr_t address, uint32_t epoch, FrameRule& rule) const {
    for (const Entry& entry : sets_[SetOf(address)]) {
      const uint32_t version = entry.version.load(std::memory_order_acquire);
      if (entry.address.load(std::memory_order_acquire) != address) continue;
      const Words words = {entry.rule[0].load(std::memory_order_acquire),
                           entry.rule[1].load(std::memory_order_acquire)};
      if (entry.epoch.load(std::memory_order_acquire) == epoch && version % 2 == 0 &&
          entry.version.load(std::memory_order_relaxed) == version) {
        rule = std::bit_cast<FrameRule>(words);
        return true;
      }
    }
    return false;
  }

  void Prefetch(uintptr_t address) const { __builtin_prefetch(sets_[SetOf(address)]); }

  void Insert(uintptr_t address, uint32_t epoch, FrameRule rule) {
    // Taking the entry with fewer writes alternates between the two, which evicts the older.
    auto& [first, second] = sets_[SetOf(address)];
    Entry& entry = Rank(first) <= Rank(second) ? first : second;
    uint32_t version = entry.version.load(std::memory_order_relaxed);
    if (version % 2 != 0 || !entry.version.compare_exchange_strong(version, version + 1)) return;
    entry.address.store(address, std::memory_order_release);
    entry.epoch.store(epoch, std::memory_order_release);
    const auto words = std::bit_cast<Words>(rule);
    entry.rule[0].store(words[0], std::memory_order_release);
    entry.rule[1].store(words[1], std::memory_order_release);
    entry.version.store(version + 2, std::memory_order_release);
  }

 private:
  using Words = std::array<uint64_t, 2>;

  struct Entry {
    std::atomic<uint32_t> version;  // Odd during a write.
    std::atomic<uint32_t> epoch;
    std::atomic<uintptr_t> address;
    std::array<std::atomic<uint64_t>, 2> rule;
  };

  static constexpr int kSetBits = 13;

  static size_t SetOf(uintptr_t address) {
    return (address * 0x9e3779b97f4a7c15) >> (64 - kSetBits);
  }

  // Entries that are being written rank last.
  static uint32_t Rank(const Entry& entry) {
    return std::rotr(entry.version.load(std::memory_order_relaxed), 1);
  }

  // Two entries to a cache line. With one, a few hundred hot addresses would likely include a pair
  // that evict each other on every walk.
  alignas(64) Entry sets_[size_t{1} << kSetBits][2];
};

static_assert(sizeof(RuleCache) == size_t{512} * 1024);

}  // namespace gputrace::interpose
