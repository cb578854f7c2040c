// FILE and DIR streams, whose fds glibc opens and closes internally.
#include <dirent.h>
#include <fcntl.h>

#include <cstdio>

#include "interpose/facts/disks.h"
#include "interpose/facts/fds.h"
#include "interpose/facts/segments.h"
#include "interpose/hooks/hook.h"
#include "interpose/signals/bus_action.h"

namespace gputrace::interpose {
namespace {

int FlagsOf(const char* mode) {
  int flags = *mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT;
  for (; *mode != '\0' && *mode != ','; ++mode) {
    if (*mode == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
    if (*mode == 'x') flags |= O_EXCL;
  }
  return flags;
}

FILE* RecordStream(Call& call, FILE* stream, const char* path, const char* mode) {
  if (path == nullptr) {
    RecordForeignFd(call, FdOf(stream));
  } else {
    RecordOpen(call, FdOf(stream), AT_FDCWD, path, FlagsOf(mode));
  }
  return stream;
}

FILE* RecordStream(Call& call, FILE* stream, FdType type) {
  RecordNewFd(call, FdOf(stream), type);
  return stream;
}

}  // namespace

HOOK_AND_64(kFd, FILE*, fopen, (const char* path, const char* mode),
            { return RecordStream(real, real(path, mode), path, mode); })

HOOK_AND_64(kFd, FILE*, freopen, (const char* path, const char* mode, FILE* stream), {
  RecordClose(real, FdOf(stream));
  return RecordStream(real, real(path, mode, stream), path, mode);
})

HOOK_AND_64(kFd, FILE*, tmpfile, (), { return RecordStream(real, real(), FdType::kFile); })

HOOK(kFd, FILE*, popen, (const char* command, const char* mode)) {
  FILE* stream = [&] {
    const StartingProgram starting;
    return real_popen(command, mode);
  }();
  return RecordStream(real_popen, stream, FdType::kPipe);
}

HOOK(kFd, int, pclose, (FILE * stream)) {
  RecordClose(real_pclose, FdOf(stream));
  return real_pclose(stream);
}

HOOK(kFd, int, fclose, (FILE * stream)) {
  const bool writes_segment = WritesSegment(FdOf(stream));
  const bool is_file = FdOf(stream) >= 0;
  const bool had_error = is_file && (stream->_flags & _IO_ERR_SEEN) != 0;
  const uint64_t disk = RecordClose(real_fclose, FdOf(stream),
                                    is_file ? stream->_IO_write_ptr - stream->_IO_write_base : 0);
  const int result = real_fclose(stream);
  if (result != 0) RecordDiskFullOnClose(real_fclose, errno, disk);
  if (result == 0 && had_error && disk != 0) RecordDiskIfFull(real_fclose, disk);
  if (result != 0 && errno == ENOSPC && writes_segment) RecordFullOnClose(real_fclose);
  return result;
}

HOOK(kFd, DIR*, opendir, (const char* path)) {
  DIR* folder = real_opendir(path);
  RecordNewFd(real_opendir, folder == nullptr ? -1 : dirfd(folder), FdType::kDirectory, path);
  return folder;
}

HOOK(kFd, int, closedir, (DIR * folder)) {
  if (folder != nullptr) RecordClose(real_closedir, dirfd(folder));
  return real_closedir(folder);
}

}  // namespace gputrace::interpose
