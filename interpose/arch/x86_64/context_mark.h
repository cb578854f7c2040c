// The kernel gives every handler a fresh x87 unit, and the mark is a pattern of that unit's
// condition codes. The ABI lets any call change those, so the program cannot rely on them; when it
// does change them, the mark is merely lost.
#pragma once

#include <array>
#include <cstdint>

namespace gputrace::interpose {

inline constexpr bool kHandlersInheritMark = false;
inline void ExpectBlockingHandler() {}

inline constexpr uint16_t kConditionCodes = 0x4700;
// C3, C2 and C1, which only examining a negative denormal leaves.
inline constexpr uint16_t kContextMark = 0x4600;

inline bool ContextIsMarked() {
  uint16_t status = 0;
  asm volatile("fnstsw %0" : "=a"(status));
  return (status & kConditionCodes) == kContextMark;
}

inline void MarkContext(bool marked) {
  if (ContextIsMarked() == marked) return;
  std::array<uint32_t, 7> unit = {};
  asm volatile("fnstenv %0" : "=m"(unit));
  unit[1] = (unit[1] & ~uint32_t{kConditionCodes}) | (marked ? kContextMark : 0);
  asm volatile("fldenv %0" : : "m"(unit));
}

}  // namespace gputrace::interpose
