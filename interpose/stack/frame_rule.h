// How to get from one instruction's frame to its caller's.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

// The CFA (canonical frame address) is the caller's stack pointer.
struct FrameRule {
  enum class Cfa : uint16_t {
    kStop,         // The outermost frame, or one that cannot be passed.
    kSp,           // sp + cfa_offset
    kFp,           // fp + cfa_offset
    kSavedAtFp,    // *(fp + cfa_offset), in a function that realigns the stack.
    kSignalFrame,  // The kernel saved every register.
  };
  enum class Fp : uint16_t {
    kUnchanged,
    kSavedAtCfa,  // *(CFA + fp_offset)
    kSavedAtFp,   // *(fp + fp_offset)
    kLost,        // The walk goes on until a frame needs it.
  };

  // As a return_offset: the function has made no call, or is past its last.
  static constexpr int32_t kInLink = 0;

  Cfa cfa = Cfa::kStop;
  Fp fp = Fp::kUnchanged;
  int32_t fp_offset = 0;
  int32_t cfa_offset = 0;
  int32_t return_offset = kInLink;  // The return address is at CFA + return_offset.

  bool operator==(const FrameRule&) const = default;
};

}  // namespace gputrace::interpose
