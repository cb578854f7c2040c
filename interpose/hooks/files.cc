// Opening files and making folders by path.
#include <fcntl.h>

#include <cstdarg>

#include "interpose/facts/disks.h"
#include "interpose/facts/fds.h"
#include "interpose/hooks/hook.h"

namespace gputrace::interpose {
namespace {

constexpr int kCreatFlags = O_WRONLY | O_CREAT | O_TRUNC;
constexpr int kTemporaryFlags = O_RDWR | O_CREAT | O_EXCL;

}  // namespace

HOOK_AND_64(kFd, int, open, (const char* path, int flags, ...), {
  const auto mode = OPTIONAL_ARGUMENT(mode_t, flags);
  return RecordOpen(real, real(path, flags, mode), AT_FDCWD, path, flags);
})

HOOK_AND_64(kFd, int, openat, (int at, const char* path, int flags, ...), {
  const auto mode = OPTIONAL_ARGUMENT(mode_t, flags);
  return RecordOpen(real, real(at, path, flags, mode), at, path, flags);
})

HOOK_AND_64(kFd, int, creat, (const char* path, mode_t mode),
            { return RecordOpen(real, real(path, mode), AT_FDCWD, path, kCreatFlags); })

// What _FORTIFY_SOURCE makes of a call without a mode.
#define FORTIFIED_OPEN(open_name, openat_name)                                     \
  HOOK_AS_REAL(kFd, int, open_name, (const char* path, int flags),                 \
               return RecordOpen(real, real(path, flags), AT_FDCWD, path, flags);) \
  HOOK_AS_REAL(kFd, int, openat_name, (int at, const char* path, int flags),       \
               return RecordOpen(real, real(at, path, flags), at, path, flags);)
FORTIFIED_OPEN(__open_2, __openat_2)
FORTIFIED_OPEN(__open64_2, __openat64_2)

#define TEMPORARY_FILE(name, parameters, arguments) \
  HOOK_AND_64(kFd, int, name, parameters,           \
              return RecordOpen(real, real arguments, AT_FDCWD, path, kTemporaryFlags);)
TEMPORARY_FILE(mkstemp, (char* path), (path))
TEMPORARY_FILE(mkostemp, (char* path, int flags), (path, flags))
TEMPORARY_FILE(mkstemps, (char* path, int suffix), (path, suffix))
TEMPORARY_FILE(mkostemps, (char* path, int suffix, int flags), (path, suffix, flags))

HOOK(kNoResource, int, mkdir, (const char* path, mode_t mode)) {
  const int result = real_mkdir(path, mode);
  if (result != 0) RecordDiskFullAt(real_mkdir, errno, AT_FDCWD, path);
  return result;
}

HOOK(kNoResource, int, mkdirat, (int at, const char* path, mode_t mode)) {
  const int result = real_mkdirat(at, path, mode);
  if (result != 0) RecordDiskFullAt(real_mkdirat, errno, at, path);
  return result;
}

HOOK(kFd, int, open_by_handle_at, (int mount, void* handle, int flags)) {
  return RecordForeignFd(real_open_by_handle_at, real_open_by_handle_at(mount, handle, flags));
}

}  // namespace gputrace::interpose
