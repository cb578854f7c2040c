// The processor's system calls and entry code. This folder has all that the library knows about the
// processor: a port adds a branch to each header, and a file of trampolines.
#pragma once

#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>

#if !defined(__x86_64__)
#error "gputrace needs x86-64"
#endif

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
#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif

// Assembly for a function that only jumps through the pointer at the symbol `target`.
#define JUMP_THROUGH(target) "endbr64\njmp *" target "(%rip)\n"

// Assembly for a whole such function, which only this library can call.
// clang-format off
#define HIDDEN_JUMP_THROUGH(name, target) \
  ".pushsection .text\n"                  \
  ".globl " name "\n"                     \
  ".hidden " name "\n"                    \
  ".type " name ", @function\n"           \
  ".p2align 4\n"                          \
  name ":\n"                              \
  ".cfi_startproc\n"                      \
  JUMP_THROUGH(target)                    \
  ".cfi_endproc\n"                        \
  ".size " name ", . - " name "\n"        \
  ".popsection"
// clang-format on

// Assembly for the exported function `name`. It jumps to `body`, or if the word that traced_flag
// points to says "asleep", through the pointer at `real` unless that is null.
// clang-format off
#define ENTRY_PAST_DORMANT(name, real, body) \
  ".pushsection .text\n"                     \
  ".globl " name "\n"                        \
  ".type " name ", @function\n"              \
  ".p2align 4\n"                             \
  name ":\n"                                 \
  ".cfi_startproc\n"                         \
  "endbr64\n"                                \
  "mov gputrace_traced_flag(%rip), %r11\n"   \
  "cmpl $2, (%r11)\n"                        \
  "jne " body "\n"                           \
  "mov " real "(%rip), %r11\n"               \
  "test %r11, %r11\n"                        \
  "jz " body "\n"                            \
  "jmp *%r11\n"                              \
  ".cfi_endproc\n"                           \
  ".size " name ", . - " name "\n"           \
  ".popsection"
// clang-format on

namespace gputrace::interpose {

inline constexpr size_t kPageSize = 4096;
inline constexpr uint32_t kAuditArchitecture = 0xc000003e;  // As a seccomp filter sees it.
inline constexpr const char* kVdsoClockName = "__vdso_clock_gettime";

// Returns -errno on failure and leaves errno alone.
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
