// The calling thread's native stack, from .eh_frame.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace gputrace::interpose {

using StackSlot = uint16_t;  // In words, upwards from some frame.

// The slots of the stack that decided a walk's frames, from the frame `base` outwards.
class UnwindTrail {
 public:
  static constexpr size_t kMostSlots = 384;

  void Begin(uintptr_t base) {
    base_ = base;
    count_ = 0;
    whole_ = true;
  }

  void Add(uintptr_t address) {
    if (address < base_) return;
    const uintptr_t slot = (address - base_) / sizeof(uintptr_t);
    if (count_ == kMostSlots || slot > UINT16_MAX || address % sizeof(uintptr_t) != 0)
      return Lose();
    slots_[count_++] = static_cast<StackSlot>(slot);
  }

  // The walk depended on something that is no such slot.
  void Lose() { whole_ = false; }

  bool whole() const { return whole_; }
  std::span<const StackSlot> slots() const { return {slots_.data(), count_}; }

 private:
  uintptr_t base_ = 0;
  size_t count_ = 0;
  bool whole_ = false;
  std::array<StackSlot, kMostSlots> slots_ = {};
};

// A hint that the next walk will meet many of these. Each step of a walk waits for its rule, and
// rules that have left the processor's cache are much quicker to fetch all at once.
void ExpectFrames(std::span<const uintptr_t> addresses);

// Fills `addresses`, innermost first and beginning with the caller of Unwind, and returns how many.
// Each lies inside its frame's current instruction: a return address minus one, or the address that
// a signal interrupted. The walk stops quietly at a frame that it cannot pass.
size_t Unwind(std::span<uintptr_t> addresses, UnwindTrail* trail = nullptr);

}  // namespace gputrace::interpose
