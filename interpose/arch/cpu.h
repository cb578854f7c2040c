// The processor's system calls and entry code. This folder has all that the library knows about the
// processor, in a subfolder for each. Its cpu.h defines:
//
//   RawSyscall      Returns -errno on failure and leaves errno alone.
//   PageSize        The kernel's, which is at least kLeastPageSize.
//   ResolveIndirect What the resolver of an indirect function chooses.
//   JUMP_THROUGH(target)
//                   Assembly that jumps through the pointer at the symbol `target`.
//   JUMP_PAST_DORMANT(real, body)
//                   Assembly that jumps to `body`, or if the word that traced_flag points to says
//                   "asleep", through the pointer at `real` unless that is null.
//
// Both jumps leave the arguments, the stack and the return address as they are.
#pragma once

#include <cstddef>

#if defined(__x86_64__)
#include "interpose/arch/x86_64/cpu.h"
#elif defined(__aarch64__)
#include "interpose/arch/aarch64/cpu.h"
#else
#error "gputrace needs x86-64 or aarch64"
#endif

// System calls that are newer than the oldest supported kernel headers, and alike everywhere.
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

// clang-format off
#define ASSEMBLY_FUNCTION(name, code) \
  ".pushsection .text\n"              \
  ".globl " name "\n"                 \
  ".type " name ", @function\n"       \
  ".p2align 4\n"                      \
  name ":\n"                          \
  ".cfi_startproc\n"                  \
  code                                \
  ".cfi_endproc\n"                    \
  ".size " name ", . - " name "\n"    \
  ".popsection"
// clang-format on

// A function that only this library can call.
#define HIDDEN_JUMP_THROUGH(name, target) \
  ".hidden " name "\n" ASSEMBLY_FUNCTION(name, JUMP_THROUGH(target))

#define ENTRY_PAST_DORMANT(name, real, body) ASSEMBLY_FUNCTION(name, JUMP_PAST_DORMANT(real, body))

namespace gputrace::interpose {

inline constexpr size_t kLeastPageSize = 4096;

// Of an address or of an offset in a file.
inline uint64_t PageOf(uint64_t address) { return address & ~(PageSize() - 1); }
inline uint64_t WholePages(uint64_t size) { return PageOf(size + PageSize() - 1); }

}  // namespace gputrace::interpose
