// A part of interpose/arch/registers.h.
#pragma once

#include <sys/ucontext.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace::interpose {

inline constexpr bool kHasLinkRegister = true;
inline constexpr uint64_t kDwarfFp = 29;
inline constexpr uint64_t kDwarfSp = 31;
inline constexpr uint64_t kDwarfReturn = 30;

inline constexpr size_t kSignalRegisters = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext);
inline constexpr size_t kSignalPcOffset = kSignalRegisters + offsetof(mcontext_t, pc);
inline constexpr size_t kSignalSpOffset = kSignalRegisters + offsetof(mcontext_t, sp);
inline constexpr size_t kSignalFpOffset = kSignalRegisters + offsetof(mcontext_t, regs[29]);
inline constexpr size_t kSignalLinkOffset = kSignalRegisters + offsetof(mcontext_t, regs[30]);
// mov x8, #139; svc #0
inline constexpr std::string_view kSignalReturn = {"\x68\x11\x80\xd2\x01\x00\x00\xd4", 8};

[[gnu::always_inline]] inline Registers CurrentRegisters() {
  register uintptr_t pc asm("x9");
  register uintptr_t sp asm("x10");
  register uintptr_t fp asm("x11");
  register uintptr_t link asm("x12");
  asm volatile("adr x9, .\nmov x10, sp\nmov x11, x29\nmov x12, x30"
               : "=r"(pc), "=r"(sp), "=r"(fp), "=r"(link));
  return {pc, sp, fp, link};
}

// XPACLRI, which does nothing on a processor that cannot sign. It needs no key and cannot fail.
inline uintptr_t Unsigned(uintptr_t address) {
  register uintptr_t link asm("x30") = address;
  asm("hint #7" : "+r"(link));
  return link;
}

inline uintptr_t ThreadPointer() { return reinterpret_cast<uintptr_t>(__builtin_thread_pointer()); }

// The callee keeps the address where it likes, but links that place into the chain of frame
// records. A chain that breaks shows nothing, and the call is then taken to be under way.
inline bool IsUnderWay(uintptr_t return_address, const uintptr_t* slot,
                       bool (*readable)(uintptr_t, size_t)) {
  for (const auto* record = static_cast<const uintptr_t*>(__builtin_frame_address(0));
       record < slot;) {
    if (!readable(reinterpret_cast<uintptr_t>(record), 2 * sizeof *record) ||
        Unsigned(record[1]) == return_address) {
      return true;
    }
    const auto* outer = reinterpret_cast<const uintptr_t*>(record[0]);
    if (outer <= record) return true;
    record = outer;
  }
  return false;
}

}  // namespace gputrace::interpose
