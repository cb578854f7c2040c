// The memo knows a stack again, and takes no other for it.
#include "interpose/stack/stack_memo.h"

#include <memory>
#include <numeric>

#include "tests/catch.h"

namespace gputrace::interpose {
namespace {

TEST_CASE("A change of one return address never makes up for that of another") {
  constexpr uint64_t kKey = 1;
  constexpr uint32_t kStack = 7;
  std::array<StackSlot, 48> slots = {};
  std::iota(slots.begin(), slots.end(), 0);
  std::array<uintptr_t, 48> words = {};
  for (const StackSlot slot : slots) words[slot] = 0x55d0a4c01000 + 0x135 * slot;
  const auto memo = std::make_unique<StackMemo>();
  memo->Remember(kKey, words, slots, kStack, 0, nullptr);
  REQUIRE(memo->Find(kKey, words).stack == kStack);

  int mistaken = 0;
  for (const StackSlot first : slots) {
    for (const StackSlot second : slots) {
      for (int shift = 0; shift < 12 && first != second; ++shift) {
        auto other = words;
        other[first] += 7;
        other[second] -= 7 << shift;
        mistaken += memo->Find(kKey, other).entry != nullptr ? 1 : 0;
      }
    }
  }
  CHECK(mistaken == 0);
}

}  // namespace
}  // namespace gputrace::interpose
