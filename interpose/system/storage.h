// Growing a mapped file in such a way that a full disk or `ulimit -f` is an error, never a signal.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <ctime>

#include "interpose/system/kernel.h"

namespace gputrace::interpose {

// Takes back a signal that one of our system calls raised. Signals must be blocked.
inline void DiscardSignal(int number) {
  const uint64_t set = uint64_t{1} << (number - 1);
  const timespec at_once = {};
  Sys(SYS_rt_sigtimedwait, &set, nullptr, &at_once, kKernelSigsetSize);
}

// 0 for a file that is not there.
inline uint64_t SizeOf(const char* path) {
  struct stat found = {};
  Sys(SYS_newfstatat, AT_FDCWD, path, &found, 0);
  return found.st_size;
}

// Signals must be blocked. Returns 0 or -errno.
inline long Resize(const char* path, uint64_t size) {
  struct stat found = {};  // truncate would follow a link that has taken the file's place.
  Sys(SYS_newfstatat, AT_FDCWD, path, &found, AT_SYMLINK_NOFOLLOW);
  if (S_ISLNK(found.st_mode)) return -ELOOP;
  const long result = Sys(SYS_truncate, path, size);
  if (result == -EFBIG) DiscardSignal(SIGXFSZ);
  return result;
}

// Gives mapped pages their disk blocks, so that a store cannot raise SIGBUS. Returns 0 or -errno.
inline long Populate(char* start, size_t size) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, from Linux 5.14.
  long result = Sys(SYS_madvise, start, size, kPopulateWrite);
  if (result == -EINVAL) {
    result = 0;
    for (char* page = start; page < start + size && result >= 0; page += PageSize()) {
      result = Sys(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
    }
  }
  if (result >= 0) return 0;
  return result == -EFAULT ? -ENOSPC : result;
}

}  // namespace gputrace::interpose
