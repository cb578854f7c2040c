// A part of interpose/arch/registers.h.
#pragma once

#include <sys/ucontext.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace::interpose {

inline constexpr bool kHasLinkRegister = false;
inline constexpr uint64_t kDwarfFp = 6;
inline constexpr uint64_t kDwarfSp = 7;
inline constexpr uint64_t kDwarfReturn = 16;

inline constexpr size_t kSignalRegisters = offsetof(ucontext_t, uc_mcontext.gregs);
inline constexpr size_t kSignalPcOffset = kSignalRegisters + REG_RIP * sizeof(greg_t);
inline constexpr size_t kSignalSpOffset = kSignalRegisters + REG_RSP * sizeof(greg_t);
inline constexpr size_t kSignalFpOffset = kSignalRegisters + REG_RBP * sizeof(greg_t);
inline constexpr size_t kSignalLinkOffset = 0;
inline constexpr std::string_view kSignalReturn;

[[gnu::always_inline]] inline Registers CurrentRegisters() {
  Registers now;
  asm volatile("mov %%rbp, %%rdx\nmov %%rsp, %%rcx\n1: lea 1b(%%rip), %%rax"
               : "=a"(now.pc), "=c"(now.sp), "=d"(now.fp));
  return now;
}

constexpr uintptr_t Unsigned(uintptr_t address) { return address; }

inline uintptr_t ThreadPointer() {
  uintptr_t pointer = 0;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

// The caller's frame would have reused the slot, or lie above it.
inline bool IsUnderWay(uintptr_t return_address, const uintptr_t* slot,
                       bool (*readable)(uintptr_t, size_t)) {
  const auto at = reinterpret_cast<uintptr_t>(slot);
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) <= at && readable(at, sizeof at) &&
         *slot == return_address;
}

}  // namespace gputrace::interpose
