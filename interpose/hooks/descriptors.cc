// Duplicating and closing fds.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdarg>

#include "interpose/facts/disks.h"
#include "interpose/facts/fds.h"
#include "interpose/hooks/hook.h"

namespace gputrace::interpose {

HOOK(kFd, int, close, (int fd)) {
  // A network file system may refuse a write only now.
  const uint64_t disk = RecordClose(real_close, fd);
  const int result = real_close(fd);
  if (result != 0) RecordDiskFullOnClose(real_close, errno, disk);
  return result;
}

HOOK_WITH_FALLBACK(kFd, int, close_range, (unsigned first, unsigned last, int flags),
                   SYS_close_range) {
  return TraceCloseRange(real_close_range, first, last, flags,
                         [&] { return real_close_range(first, last, flags); });
}

HOOK(kFd, void, closefrom, (int first)) {
  const auto from = static_cast<unsigned>(std::max(first, 0));
  RecordCloseRange(real_closefrom, from, ~0U);
  if (real_closefrom.real() != nullptr) return real_closefrom(first);
  // A weak reference bound to the hook, on a glibc older than the function.
  rlimit limit = {};
  Sys(SYS_getrlimit, RLIMIT_NOFILE, &limit);
  if (Sys(SYS_close_range, from, ~0U, 0) == 0) return;
  for (rlim_t fd = from; fd < limit.rlim_cur; ++fd) Sys(SYS_close, fd);
}

HOOK(kFd, int, dup, (int fd)) { return RecordDuplicate(real_dup, real_dup(fd), fd); }

HOOK(kFd, int, dup2, (int fd, int target)) {
  return RecordDuplicate(real_dup2, real_dup2(fd, target), fd);
}

HOOK(kFd, int, dup3, (int fd, int target, int flags)) {
  return RecordDuplicate(real_dup3, real_dup3(fd, target, flags), fd);
}

#define FCNTL(name)                                                                 \
  HOOK_WITH_FALLBACK(kFd, int, name, (int fd, int command, ...), SYS_fcntl) {       \
    const int result = real_##name(fd, command, OPTIONAL_ARGUMENT(long, command));  \
    return Duplicates(command) ? RecordDuplicate(real_##name, result, fd) : result; \
  }
FCNTL(fcntl)
FCNTL(fcntl64)

HOOK_WITH_FALLBACK(kFd, int, pidfd_getfd, (int process, int fd, unsigned flags), SYS_pidfd_getfd) {
  return RecordForeignFd(real_pidfd_getfd, real_pidfd_getfd(process, fd, flags));
}

}  // namespace gputrace::interpose
