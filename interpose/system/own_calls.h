// Every system call that the library makes for its own ends. A test compares it with the source.
#pragma once

#include <array>

#include "interpose/arch/cpu.h"

namespace gputrace::interpose {

// clang-format off
inline constexpr std::array kOwnCalls = {
    SYS_capget, SYS_clock_gettime, SYS_clone, SYS_close, SYS_close_range, SYS_execve, SYS_exit,
    SYS_faccessat, SYS_fcntl, SYS_fstat, SYS_futex, SYS_getcwd, SYS_getdents64, SYS_getegid,
    SYS_geteuid, SYS_getpeername, SYS_getpid, SYS_getppid, SYS_getrlimit, SYS_gettid, SYS_getuid,
    SYS_lseek, SYS_madvise, SYS_mkdirat, SYS_mlock, SYS_mlock2, SYS_mlockall, SYS_mmap,
    SYS_mprotect, SYS_mremap, SYS_munlock, SYS_munlockall, SYS_munmap, SYS_nanosleep,
    SYS_newfstatat, SYS_openat, SYS_ppoll, SYS_prctl, SYS_pread64, SYS_pwrite64, SYS_read,
    SYS_readlinkat, SYS_renameat, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigqueueinfo,
    SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_rt_tgsigqueueinfo, SYS_sched_yield, SYS_setsid,
    SYS_shmat, SYS_shmctl, SYS_shmdt, SYS_shmget, SYS_statfs, SYS_tgkill, SYS_tkill, SYS_truncate,
    SYS_uname, SYS_unlinkat, SYS_wait4, SYS_write,
    443};  // quotactl_fd, which older headers lack.
// clang-format on

}  // namespace gputrace::interpose
