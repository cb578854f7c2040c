// Recognises a stack that was captured before, without unwinding it again.
//
// An unwind is a function of the stack slots that it reads. If they hold what they held then, it
// would give the same frames, and reading them again takes a tenth of the time.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>

#include "interpose/stack/unwinder.h"
#include "interpose/system/intern_table.h"

namespace gputrace::interpose {

// Nobody waits or locks. An entry's check covers all that it says, so one that was torn, or whose
// slots have been overwritten, just fails to match.
class StackMemo {
 public:
  class Entry {
   public:
    // `key` cannot tell a Python function from a look-alike that took over all its addresses, and
    // a walk of the frames can. So that is repeated: each time until the stack has stood for a
    // while, then every so often. Times are milliseconds, and may wrap.
    bool Trusted(uint32_t now) const {
      return trusted_until_.load(std::memory_order_relaxed) - now - 1 < kTrust;
    }
    void Confirm(uint32_t now) {
      if (probation_until_.load(std::memory_order_relaxed) - now > kLongProbation)
        trusted_until_.store(now + kTrust, std::memory_order_relaxed);
    }

   private:
    friend class StackMemo;
    static constexpr uint32_t kProbation = 100;
    static constexpr uint32_t kLongProbation = 60'000;  // Once it has been found out.
    static constexpr uint32_t kTrust = 50;

    std::atomic<uint64_t> key_;
    std::atomic<uint64_t> content_;
    std::atomic<uint64_t> check_;
    std::atomic<uint32_t> probation_until_;
    std::atomic<uint32_t> trusted_until_;
  };

  struct Match {
    Entry* entry = nullptr;
    uint32_t stack = 0;
  };

  // `words` are the calling thread's stack from the frame that slots count from. `key` stands for
  // that frame's address and for all else that the stack's id depends on.
  Match Find(uint64_t key, std::span<const uintptr_t> words) {
    for (Entry& entry : BucketOf(key)) {
      if (entry.key_.load(std::memory_order_relaxed) != key) continue;
      const auto content = std::bit_cast<Content>(entry.content_.load(std::memory_order_acquire));
      if (Check(key, content, words) == entry.check_.load(std::memory_order_relaxed))
        return {&entry, content.stack};
    }
    return {};
  }

  // In place of `outdated`, if there is one.
  void Remember(uint64_t key, std::span<const uintptr_t> words, std::span<const StackSlot> slots,
                uint32_t stack, uint32_t now, Entry* outdated) {
    const uint32_t first = next_slot_.fetch_add(slots.size(), std::memory_order_relaxed) % kSlots;
    for (size_t i = 0; i < slots.size(); ++i)
      slots_[first + i].store(slots[i], std::memory_order_relaxed);
    const Content content = {stack, first, static_cast<uint32_t>(slots.size())};
    const uint64_t check = Check(key, content, words);
    if (check == kNoMatch) return;
    Entry& entry = outdated != nullptr ? *outdated : Vacancy(key, first);
    entry.trusted_until_.store(now, std::memory_order_relaxed);
    entry.probation_until_.store(
        now + (outdated != nullptr ? Entry::kLongProbation : Entry::kProbation),
        std::memory_order_relaxed);
    entry.check_.store(check, std::memory_order_relaxed);
    entry.content_.store(std::bit_cast<uint64_t>(content), std::memory_order_release);
    entry.key_.store(key, std::memory_order_relaxed);
  }

 private:
  static constexpr uint32_t kSlots = 1 << 18;  // A ring, with room after it for one stack's.
  static constexpr size_t kBuckets = 1 << 10;
  static constexpr uint64_t kNoMatch = 1;  // Checks are even.

  struct Content {
    uint32_t stack;
    uint32_t first : 20;
    uint32_t count : 12;
  };

  // A thread without Python frames has many stacks at one depth, and they share a key.
  using Bucket = std::array<Entry, 8>;

  Bucket& BucketOf(uint64_t key) { return buckets_[(key >> 32) % kBuckets]; }

  Entry& Vacancy(uint64_t key, uint32_t chance) {
    Bucket& bucket = BucketOf(key);
    for (Entry& entry : bucket) {
      if (entry.key_.load(std::memory_order_relaxed) == 0) return entry;
    }
    return bucket[(Mix(key, chance) >> 32) % bucket.size()];
  }

  uint64_t Check(uint64_t key, Content content, std::span<const uintptr_t> words) const {
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (const auto& stored : std::span(&slots_[content.first], content.count)) {
      const StackSlot slot = stored.load(std::memory_order_relaxed);
      if (slot >= words.size()) return kNoMatch;
      sum = std::rotl(sum, 23) + Mix(0, words[slot]);  // Or two changes could cancel out.
    }
    return Mix(Mix(key, sum), std::bit_cast<uint64_t>(content)) << 1;
  }

  alignas(64) std::array<Bucket, kBuckets> buckets_;
  std::array<std::atomic<StackSlot>, kSlots + UnwindTrail::kMostSlots> slots_;
  std::atomic<uint32_t> next_slot_;
};

}  // namespace gputrace::interpose
