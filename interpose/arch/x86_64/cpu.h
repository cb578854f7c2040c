// See interpose/arch/cpu.h.
#pragma once

#include <elf.h>
#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>

// System calls that are newer than the oldest supported kernel headers.
#ifndef SYS_seccomp
#define SYS_seccomp 317
#endif
#ifndef SYS_mlock2
#define SYS_mlock2 325
#endif
#ifndef SYS_memfd_create
#define SYS_memfd_create 319
#endif
#ifndef SYS_execveat
#define SYS_execveat 322
#endif
#ifndef SYS_userfaultfd
#define SYS_userfaultfd 323
#endif
#ifndef SYS_copy_file_range
#define SYS_copy_file_range 326
#endif

#define JUMP_THROUGH(target) "endbr64\njmp *" target "(%rip)\n"

// clang-format off
#define JUMP_PAST_DORMANT(real, body)      \
  "endbr64\n"                              \
  "mov gputrace_traced_flag(%rip), %r11\n" \
  "cmpl $2, (%r11)\n"                      \
  "jne " body "\n"                         \
  "mov " real "(%rip), %r11\n"             \
  "test %r11, %r11\n"                      \
  "jz " body "\n"                          \
  "jmp *%r11\n"
// clang-format on

namespace gputrace::interpose {

inline constexpr uint32_t kAuditArchitecture = 0xc000003e;  // As a seccomp filter sees it.
inline constexpr const char* kVdsoClockName = "__vdso_clock_gettime";

// The relocations by which one module refers to a function of another.
inline constexpr uint32_t kCallSlot = R_X86_64_JUMP_SLOT;  // It may be bound lazily.
inline constexpr uint32_t kAddressSlot = R_X86_64_GLOB_DAT;
inline constexpr uint32_t kPointerInData = R_X86_64_64;  // As in a table of functions.

// The kernel maps nothing higher unless it is asked to.
inline constexpr int kAddressBits = 47;

constexpr size_t PageSize() { return 4096; }

inline void* ResolveIndirect(uintptr_t resolver) {
  return reinterpret_cast<void* (*)()>(resolver)();
}

inline long RawSyscall(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0,
                       long f = 0) {
  long result = 0;
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall"
               : "=a"(result)
               : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return result;
}

}  // namespace gputrace::interpose
