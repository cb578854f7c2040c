#include "interpose/stack/rule_cache.h"

#include <array>
#include <atomic>
#include <memory>
#include <random>
#include <thread>

#include "tests/catch.h"

namespace gputrace::interpose {
namespace {

FrameRule RuleFor(uintptr_t address, uint64_t epoch) {
  return {.cfa = FrameRule::Cfa::kSp,
          .fp_offset = static_cast<int16_t>(epoch),
          .cfa_offset = static_cast<int32_t>(address),
          .return_offset = static_cast<int32_t>(epoch)};
}

TEST_CASE("a cached rule belongs to one address and epoch") {
  const auto cache = std::make_unique<RuleCache>();
  cache->Insert(0x1234, 7, RuleFor(0x1234, 7));
  FrameRule rule;
  CHECK_FALSE(cache->Find(0x1235, 7, rule));
  CHECK_FALSE(cache->Find(0x1234, 8, rule));
  REQUIRE(cache->Find(0x1234, 7, rule));
  CHECK(rule == RuleFor(0x1234, 7));
}

TEST_CASE("threads that fight over one set never read a mixed entry") {
  const auto cache = std::make_unique<RuleCache>();
  std::atomic<int> hits = 0;
  std::atomic<int> wrong = 0;
  std::array<std::thread, 4> threads;
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::thread([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 500'000; ++i) {
        const uint64_t epoch = random() % 4;
        if (FrameRule rule; cache->Find(0x1234, epoch, rule)) {
          ++(rule == RuleFor(0x1234, epoch) ? hits : wrong);
        } else {
          cache->Insert(0x1234, epoch, RuleFor(0x1234, epoch));
        }
      }
    });
  }
  for (auto& thread : threads) thread.join();
  CHECK(hits > 0);
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace gputrace::interpose
