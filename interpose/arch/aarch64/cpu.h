// See interpose/arch/cpu.h.
#pragma once

#include <elf.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

// System calls that are newer than the oldest supported kernel headers.
#ifndef SYS_seccomp
#define SYS_seccomp 277
#endif
#ifndef SYS_mlock2
#define SYS_mlock2 284
#endif
#ifndef SYS_memfd_create
#define SYS_memfd_create 279
#endif
#ifndef SYS_execveat
#define SYS_execveat 281
#endif
#ifndef SYS_userfaultfd
#define SYS_userfaultfd 282
#endif
#ifndef SYS_copy_file_range
#define SYS_copy_file_range 285
#endif

// Any call may change x16, and a function that is guarded by BTI accepts a jump through it.
#define JUMP_THROUGH(target) "adrp x16, " target "\nldr x16, [x16, :lo12:" target "]\nbr x16\n"

// The second load has its address from the first, which orders them without a barrier.
// clang-format off
#define JUMP_PAST_DORMANT(real, body)             \
  "adrp x16, gputrace_traced_flag\n"              \
  "ldr x16, [x16, :lo12:gputrace_traced_flag]\n"  \
  "ldr w16, [x16]\n"                              \
  "cmp w16, #2\n"                                 \
  "b.ne 1f\n"                                     \
  "adrp x16, " real "\n"                          \
  "ldr x16, [x16, :lo12:" real "]\n"              \
  "cbz x16, 1f\n"                                 \
  "br x16\n"                                      \
  "1: b " body "\n"
// clang-format on

namespace gputrace::interpose {

inline constexpr uint32_t kAuditArchitecture = 0xc00000b7;
inline constexpr const char* kVdsoClockName = "__kernel_clock_gettime";

inline constexpr uint32_t kCallSlot = R_AARCH64_JUMP_SLOT;
inline constexpr uint32_t kAddressSlot = R_AARCH64_GLOB_DAT;
inline constexpr uint32_t kPointerInData = R_AARCH64_ABS64;

inline constexpr int kAddressBits = 48;

// 4, 16 or 64 KiB. The loader has read the auxiliary vector before it runs any other code.
inline size_t PageSize() {
  static constinit std::atomic<size_t> known;
  size_t size = known.load(std::memory_order_relaxed);
  if (size == 0) [[unlikely]] {
    known.store(size = getauxval(AT_PAGESZ), std::memory_order_relaxed);
  }
  return size;
}

// A resolver reads its second argument only if bit 62 of the first is set, which no kernel does.
inline void* ResolveIndirect(uintptr_t resolver) {
  return reinterpret_cast<void* (*)(uint64_t, void*)>(resolver)(getauxval(AT_HWCAP), nullptr);
}

inline long RawSyscall(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0,
                       long f = 0) {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  // The kernel changes x8 when it restarts a sleep.
  asm volatile("svc #0"
               : "+r"(x0), "+r"(x8)
               : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
}

}  // namespace gputrace::interpose
