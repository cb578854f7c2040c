// What the command must know of the processor to read and to stop another process's threads. The
// rest is in the subfolders named for each, here and in threads/ and attach/.
#pragma once

#include <linux/audit.h>
#include <sys/syscall.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace gputrace {

#if defined(__x86_64__)

inline constexpr std::string_view kProcessorName = "x86-64";
inline constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;
// The kernel maps nothing higher unless it is asked to.
inline constexpr int kAddressBits = 47;

// By DWARF's numbers.
inline constexpr size_t kFramePointer = 6;
inline constexpr size_t kStackPointer = 7;
inline constexpr size_t kInstructionPointer = 16;
inline constexpr size_t kReturnColumn = 16;

// The code that a signal handler returns to, if it has no unwind tables to be known by, and how far
// above its stack pointer the interrupted registers are.
inline constexpr std::string_view kBareSignalReturn;
inline constexpr uint64_t kRegistersInSignalFrame = 0;

// Where glibc has kept a thread's id in its descriptor since before 2.17.
inline constexpr uint64_t kIdInThread = 0x2d0;

// A word that may be a return address, without its signature.
constexpr uint64_t Unsigned(uint64_t word) { return word; }

#elif defined(__aarch64__)

inline constexpr std::string_view kProcessorName = "aarch64";
inline constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_AARCH64;
inline constexpr int kAddressBits = 48;

inline constexpr size_t kFramePointer = 29;
inline constexpr size_t kStackPointer = 31;
inline constexpr size_t kInstructionPointer = 32;
inline constexpr size_t kReturnColumn = 30;

// mov x8, #139; svc #0
inline constexpr std::string_view kBareSignalReturn = {"\x68\x11\x80\xd2\x01\x00\x00\xd4", 8};
inline constexpr uint64_t kRegistersInSignalFrame = 312;

inline constexpr uint64_t kIdInThread = 0xd0;

constexpr uint64_t Unsigned(uint64_t word) { return word & ((uint64_t{1} << kAddressBits) - 1); }

// Arm has only the later forms of these calls. No thread is ever in one with such a number.
#define SYS_open (-2)
#define SYS_stat (-3)
#define SYS_lstat (-4)
#define SYS_poll (-5)
#define SYS_select (-6)
#define SYS_pause (-7)
#define SYS_epoll_wait (-8)
#define SYS_fork (-9)
#define SYS_vfork (-10)

#endif

using RegisterValues = std::array<uint64_t, kInstructionPointer + 1>;

}  // namespace gputrace
