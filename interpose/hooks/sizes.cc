// Calls that make a file larger. Successes are recorded only on /dev/shm, and never those of
// writes.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "interpose/facts/disks.h"
#include "interpose/facts/failures.h"
#include "interpose/facts/fds.h"
#include "interpose/facts/peers.h"
#include "interpose/facts/refusals.h"
#include "interpose/facts/segments.h"
#include "interpose/hooks/hook.h"

namespace gputrace::interpose {
namespace {

int Resized(Call& call, int result, int fd, const char* path, off_t size) {
  RecordResize(call, fd, path, size, result == 0 ? 0 : errno);
  if (result != 0 && path != nullptr) RecordDiskFullAt(call, errno, fd, path, size);
  if (result != 0 && path == nullptr) RecordDiskFullOn(call, errno, fd, size);
  return result;
}

// An error that tells of no shortage, such as EINTR, still ends a call that was announced.
void Allocated(Call& call, bool announced, int fd, off_t size, int error) {
  RecordDiskFullOn(call, error, fd, size);
  if (!announced || error == 0 || error == ENOSPC)
    return RecordResize(call, fd, nullptr, size, error);
  if (Recording recording; recording) RecordSegmentSize(recording, call, fd);
}

void Wrote(Call& call, bool succeeded, int fd, size_t size) {
  if (succeeded) [[likely]] {
    if (call.refused.load(std::memory_order_relaxed) && (WritesSegment(fd) || WritesFullDisk(fd)))
      RecordRecovery(call);
  } else if (IsLackOfRoom(errno)) {
    RecordResize(call, fd, nullptr, size, errno);
    RecordDiskFullOn(call, errno, fd, size);
  } else if (errno == EPIPE) {
    RecordPeerGone(call, fd, errno);
  }
}

}  // namespace

HOOK_AND_64(kShm, int, ftruncate, (int fd, off_t size),
            { return Resized(real, real(fd, size), fd, nullptr, size); })

HOOK_AND_64(kShm, int, truncate, (const char* path, off_t size),
            { return Resized(real, real(path, size), AT_FDCWD, path, size); })

HOOK_AND_64(kShm, int, fallocate, (int fd, int mode, off_t offset, off_t size), {
  const bool takes_room = (mode & ~FALLOC_FL_KEEP_SIZE) == 0;
  const bool announced = takes_room && RecordSizing(real, fd, offset, size);
  const int result = real(fd, mode, offset, size);
  Allocated(real, announced, fd, size, result == 0 ? 0 : errno);
  return result;
})

// It returns its error, and leaves errno alone.
HOOK_AND_64(kShm, int, posix_fallocate, (int fd, off_t offset, off_t size), {
  const bool announced = RecordSizing(real, fd, offset, size);
  const int error = real(fd, offset, size);
  Allocated(real, announced, fd, size, error);
  return error;
})

#define WRITE(name, parameters, arguments, size, syscall)        \
  HOOK_WITH_FALLBACK(kShm, ssize_t, name, parameters, syscall) { \
    const ssize_t result = real_##name arguments;                \
    Wrote(real_##name, result >= 0, fd, size);                   \
    return result;                                               \
  }
#define WRITE_AND_64(name, parameters, arguments, size) \
  WRITE(name, parameters, arguments, size, kNoSyscall)  \
  WRITE(name##64, parameters, arguments, size, kNoSyscall)

HOOK(kShm, ssize_t, write, (int fd, const void* data, size_t size)) {
  const ssize_t result = real_write(fd, data, size);
  Wrote(real_write, result >= 0, fd, size);
  if (fd == STDERR_FILENO && result > 0) [[unlikely]] {
    NoticeTraceback({static_cast<const char*>(data), static_cast<size_t>(result)});
  }
  return result;
}

#define SYNC(name)                                                \
  HOOK(kShm, int, name, (int fd)) {                               \
    const int result = real_##name(fd);                           \
    if (result != 0) RecordDiskFullOn(real_##name, errno, fd, 0); \
    return result;                                                \
  }
SYNC(fsync)
SYNC(fdatasync)

// clang-format off
WRITE(writev, (int fd, const void* parts, int count), (fd, parts, count), 0, kNoSyscall)
WRITE_AND_64(pwrite, (int fd, const void* data, size_t size, off_t at), (fd, data, size, at), size)
WRITE_AND_64(pwritev, (int fd, const void* parts, int count, off_t at), (fd, parts, count, at), 0)
WRITE_AND_64(sendfile, (int fd, int from, off_t* at, size_t size), (fd, from, at, size), 0)
WRITE(copy_file_range, (int from, off_t* at, int fd, off_t* to, size_t size, unsigned flags),
      (from, at, fd, to, size, flags), 0, SYS_copy_file_range)
// clang-format on

HOOK(kShm, size_t, fwrite, (const void* data, size_t size, size_t count, FILE* stream)) {
  const size_t result = real_fwrite(data, size, count, stream);
  // A success may have gone no further than the stream's buffer.
  if (result < count && size != 0) Wrote(real_fwrite, false, FdOf(stream), size * count);
  return result;
}

HOOK(kShm, int, fflush, (FILE * stream)) {
  const int result = real_fflush(stream);
  if (stream != nullptr) Wrote(real_fflush, result == 0, FdOf(stream), 0);
  return result;
}

}  // namespace gputrace::interpose
