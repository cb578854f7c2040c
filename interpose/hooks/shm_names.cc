// Names under /dev/shm: POSIX shared memory, named semaphores, and links to plain files.
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdarg>

#include "interpose/facts/disks.h"
#include "interpose/facts/fds.h"
#include "interpose/facts/mappings.h"
#include "interpose/facts/segments.h"
#include "interpose/hooks/hook.h"
#include "interpose/process/sandbox.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

using format::ShmAction;
using ShmPath = format::Text<288>;

constexpr std::string_view kSemaphorePrefix = "sem.";

// The file that glibc makes of a name.
ShmPath PathOf(const char* name, std::string_view prefix = {}) {
  while (*name == '/') ++name;
  ShmPath path;
  path << kShmFolder << prefix << name;
  return path;
}

int TraceUnlink(Call& call, int at, const char* path, auto real) {
  RecordNameChange(call, ShmAction::kUnlinked, at, path);
  const int result = real();
  if (result != 0 && errno == ENOENT) {
    RecordFailedSegmentOpen(call, ENOENT, at, path);
  } else if (result != 0) {
    RecordNameChange(call, ShmAction::kLinked, at, path);
  }
  return result;
}

int Linked(Call& call, int result, int at, const char* path) {
  if (result == 0) RecordNameChange(call, ShmAction::kLinked, at, path);
  return result;
}

// A file that had the new name goes, as when a checkpoint takes the last one's place.
int TraceRename(Call& call, int from_at, const char* from, int to_at, const char* to, auto real) {
  FileFacts replaced;
  if (const Recording recording; recording) replaced = FileFacts::OfPath(to_at, to);
  const int result = real();
  if (result != 0) return result;
  RecordRename(call, from_at, from, to_at, to);
  if (Recording recording; recording && replaced.is_on_disk() &&
                           FileFacts::OfPath(to_at, to).status.st_ino != replaced.status.st_ino) {
    RecordRemovedFile(recording, replaced);
  }
  return result;
}

void RecordSemaphore(Call& call, void* semaphore, const char* path, bool created) {
  Recording recording;
  if (!recording) return;
  const FileFacts file = FileFacts::OfPath(AT_FDCWD, path);
  if (file.is_segment()) {
    RecordSegment(recording, call, created ? ShmAction::kCreated : ShmAction::kOpened, file, path);
  }
  // Opening one again returns the same mapping, which then lasts until its last close.
  recording.Write(format::Acquire{
      .call = recording.Id(call),
      .stack = StackOf(recording),
      .key = {reinterpret_cast<uintptr_t>(semaphore)},
      .traits = PROT_READ | PROT_WRITE | format::kMappingShared | format::kMappingCounted,
      .size = PageSize(),
      .device = file.segment_device(),
      .inode = file.segment_inode()});
}

}  // namespace

HOOK(kFd, int, shm_open, (const char* name, int flags, mode_t mode)) {
  const int result = real_shm_open(name, flags, mode);
  return RecordOpen(real_shm_open, result, AT_FDCWD, PathOf(name).c_str(), flags);
}

HOOK(kShm, int, shm_unlink, (const char* name)) {
  return TraceUnlink(real_shm_unlink, AT_FDCWD, PathOf(name).c_str(),
                     [&] { return real_shm_unlink(name); });
}

HOOK(kMapping, void*, sem_open, (const char* name, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  const unsigned value = va_arg(rest, unsigned);
  va_end(rest);
  const ShmPath path = PathOf(name, kSemaphorePrefix);
  const bool creates = (flags & O_CREAT) != 0 && !Sandboxed() &&
                       Sys(SYS_faccessat, AT_FDCWD, path.c_str(), F_OK) != 0;
  void* semaphore = real_sem_open(name, flags, mode, value);
  if (semaphore != nullptr) {
    RecordSemaphore(real_sem_open, semaphore, path.c_str(), creates);
  } else if (errno == ENOMEM) {
    RecordOutOfMemory(real_sem_open, PageSize());
  } else {
    RecordOpen(real_sem_open, -1, AT_FDCWD, path.c_str(), flags);
  }
  return semaphore;
}

HOOK(kMapping, int, sem_close, (void* semaphore)) {
  return TraceDetach(real_sem_close, semaphore, [&] { return real_sem_close(semaphore); });
}

HOOK(kShm, int, sem_unlink, (const char* name)) {
  return TraceUnlink(real_sem_unlink, AT_FDCWD, PathOf(name, kSemaphorePrefix).c_str(),
                     [&] { return real_sem_unlink(name); });
}

HOOK(kShm, int, unlink, (const char* path)) {
  return TraceUnlink(real_unlink, AT_FDCWD, path, [&] { return real_unlink(path); });
}

HOOK(kShm, int, remove, (const char* path)) {
  return TraceUnlink(real_remove, AT_FDCWD, path, [&] { return real_remove(path); });
}

HOOK(kShm, int, unlinkat, (int at, const char* path, int flags)) {
  return TraceUnlink(real_unlinkat, at, path, [&] { return real_unlinkat(at, path, flags); });
}

HOOK(kShm, int, link, (const char* from, const char* to)) {
  return Linked(real_link, real_link(from, to), AT_FDCWD, to);
}

HOOK(kShm, int, linkat, (int from_at, const char* from, int to_at, const char* to, int flags)) {
  return Linked(real_linkat, real_linkat(from_at, from, to_at, to, flags), to_at, to);
}

HOOK(kShm, int, rename, (const char* from, const char* to)) {
  return TraceRename(real_rename, AT_FDCWD, from, AT_FDCWD, to,
                     [&] { return real_rename(from, to); });
}

HOOK(kShm, int, renameat, (int from_at, const char* from, int to_at, const char* to)) {
  return TraceRename(real_renameat, from_at, from, to_at, to,
                     [&] { return real_renameat(from_at, from, to_at, to); });
}

HOOK_WITH_FALLBACK(kShm, int, renameat2,
                   (int from_at, const char* from, int to_at, const char* to, unsigned flags),
                   SYS_renameat2) {
  return TraceRename(real_renameat2, from_at, from, to_at, to,
                     [&] { return real_renameat2(from_at, from, to_at, to, flags); });
}

}  // namespace gputrace::interpose
