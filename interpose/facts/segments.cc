#include "interpose/facts/segments.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>

#include "interpose/facts/disks.h"
#include "interpose/facts/refusals.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

using format::ShmAction;

constexpr uint64_t kNoShm = UINT64_MAX;
// Smaller calls are over in microseconds, and their room changes no verdict.
constexpr uint64_t kLeastSizing = 64 << 10;

std::atomic<uint64_t> shm_device;
std::atomic<uint64_t> space_recorded_at;
std::atomic<uint32_t> space_recorded_in;  // An image's generation.

// Where /dev/shm is a plain folder, its device says nothing about a file, and none is followed.
uint64_t FindShmDevice() {
  struct stat folder = {};
  struct statfs system = {};
  const bool found = Sys(SYS_newfstatat, AT_FDCWD, kShmFolder.data(), &folder, 0) == 0 &&
                     Sys(SYS_statfs, kShmFolder.data(), &system) == 0 &&
                     system.f_type == TMPFS_MAGIC;
  shm_device.store(found ? folder.st_dev : kNoShm, std::memory_order_relaxed);
  return found ? folder.st_dev : kNoShm;
}

uint64_t ShmDevice() {
  const uint64_t known = shm_device.load(std::memory_order_relaxed);
  return known != 0 ? known : FindShmDevice();
}

void RecordSpace(Recording& recording) {
  struct statfs system = {};
  if (Sys(SYS_statfs, kShmFolder.data(), &system) != 0) return;
  const uint64_t unit = system.f_bsize;
  recording.Write(format::ShmSpace{ShmDevice(), system.f_blocks * unit, system.f_bfree * unit,
                                   system.f_files, system.f_ffree, 0, unit});
  space_recorded_at.store(Now(), std::memory_order_relaxed);
  space_recorded_in.store(image_generation, std::memory_order_relaxed);
}

// Often enough that a report knows how full it was, whether or not there is a monitor.
void RecordSpaceNowAndThen(Recording& recording) {
  if (space_recorded_in.load(std::memory_order_relaxed) != image_generation ||
      Now() > space_recorded_at.load(std::memory_order_relaxed) + kSecond) {
    RecordSpace(recording);
  }
}

void RecordFull(Recording& recording, Call& call, std::string_view name, uint64_t size) {
  RecordSpace(recording);
  RecordExhaustion(recording, call,
                   {.error = ENOSPC, .size = size, .name = {name}, .device = ShmDevice()});
}

}  // namespace

FileFacts FileFacts::OfFd(int fd) {
  FileFacts file;
  file.on_shm = Sys(SYS_fstat, fd, &file.status) == 0 && file.status.st_dev == ShmDevice();
  return file;
}

FileFacts FileFacts::OfPath(int at, const char* path, int flags) {
  FileFacts file;
  file.on_shm =
      Sys(SYS_newfstatat, at, path, &file.status, flags) == 0 && file.status.st_dev == ShmDevice();
  return file;
}

FileFacts FileFacts::OfOpened(int fd, const char* path) {
  FileFacts file = OfFd(fd);
  // The program may have mounted another /dev/shm since we looked.
  if (!file.on_shm && IsShmPath(path)) file.on_shm = file.status.st_dev == FindShmDevice();
  return file;
}

void RecordSegment(Recording& recording, Call& call, ShmAction action, const FileFacts& file,
                   std::string_view name, uint64_t wanted) {
  const bool acquires = action != ShmAction::kSeen && action != ShmAction::kUnlinked;
  const struct stat& status = file.status;
  if (acquires) RecordSpaceNowAndThen(recording);
  recording.Write(format::Shm{recording.Id(call),
                              acquires ? StackOf(recording) : 0,
                              action,
                              status.st_dev,
                              status.st_ino,
                              static_cast<uint64_t>(status.st_size),
                              status.st_blocks * kBlockSize,
                              status.st_nlink,
                              {name},
                              wanted});
}

std::string_view RecordSegmentOpen(Recording& recording, Call& call, const FileFacts& file, int fd,
                                   const char* path, int flags) {
  Path& name = recording.scratch().other_path.Clear();
  if (file.status.st_nlink != 0 && (IsShmPath(path) || !AppendFdTarget(name, fd))) name << path;
  // Without O_EXCL the kernel does not say whether it created the file. An empty one is as good as
  // new: whatever comes to be in it is this job's.
  const bool created =
      (flags & O_TMPFILE) == O_TMPFILE ||
      ((flags & O_CREAT) != 0 && ((flags & O_EXCL) != 0 || file.status.st_size == 0));
  RecordSegment(recording, call, created ? ShmAction::kCreated : ShmAction::kOpened, file,
                name.view());
  return name.view();
}

void RecordFailedSegmentOpen(Call& call, int error, int at, const char* path) {
  if (error != ENOSPC && error != ENOENT && error != EEXIST) return;
  if (error != ENOSPC && !IsShmPath(path)) return;
  Recording recording;
  if (!recording || FindShmDevice() == kNoShm) return;
  if (error != ENOSPC) {
    return RecordRefusal(
        recording, call,
        {.error = static_cast<uint64_t>(error), .name = {path}, .device = ShmDevice()});
  }
  Scratch& scratch = recording.scratch();
  AppendAbsolute(scratch.other_path.Clear(), at, path);
  scratch.path.Clear() << FolderOf(scratch.other_path.view());
  // With O_TMPFILE the path is itself the folder.
  if (FileFacts::OfPath(AT_FDCWD, scratch.path.c_str()).on_shm ||
      FileFacts::OfPath(at, path, 0).on_shm) {
    RecordFull(recording, call, scratch.other_path.view(), 0);
  }
}

void RecordSegmentSize(Recording& recording, Call& call, int fd) {
  const FileFacts file = FileFacts::OfFd(fd);
  if (file.is_segment()) RecordSegment(recording, call, ShmAction::kSeen, file);
}

bool RecordSizing(Call& call, int fd, uint64_t offset, uint64_t size) {
  if (size < kLeastSizing) return false;
  Recording recording;
  if (!recording) return false;
  const FileFacts file = FileFacts::OfFd(fd);
  if (!file.is_segment()) return false;
  const uint64_t allocated = file.status.st_blocks * kBlockSize;
  RecordSegment(recording, call, ShmAction::kSizing, file, {},
                std::max(allocated, std::min(offset, allocated) + size));
  return true;
}

void RecordResize(Call& call, int fd, const char* path, uint64_t size, int error) {
  if (error != 0 && error != ENOSPC) return;
  Recording recording;
  if (!recording) return;
  const FileFacts file = path != nullptr ? FileFacts::OfPath(fd, path, 0) : FileFacts::OfFd(fd);
  if (!file.is_segment()) return;
  if (error == 0) {
    // A size with no pages behind it is a promise, to be judged against the space left now.
    if (file.status.st_blocks * kBlockSize < static_cast<uint64_t>(file.status.st_size)) {
      RecordSpace(recording);
    }
    return RecordSegment(recording, call, ShmAction::kSized, file);
  }
  RecordSegment(recording, call, ShmAction::kSeen, file);
  Path& name = recording.scratch().other_path.Clear();
  if (path != nullptr) {
    AppendAbsolute(name, fd, path);
  } else {
    AppendFdTarget(name, fd);
  }
  RecordFull(recording, call, name.view(), size);
}

void RecordFullOnClose(Call& call) {
  if (Recording recording; recording) RecordFull(recording, call, {}, 0);
}

void RecordNameChange(Call& call, ShmAction action, int at, const char* path) {
  Recording recording;
  if (!recording) return;
  const FileFacts file = FileFacts::OfPath(at, path);
  if (action == ShmAction::kUnlinked) RecordRemovedFile(recording, file);
  if (!file.is_segment()) return;
  Path& name = recording.scratch().other_path.Clear();
  AppendAbsolute(name, at, path);
  RecordSegment(recording, call, action, file, name.view());
}

void RecordRename(Call& call, int from_at, const char* from, int to_at, const char* to) {
  Recording recording;
  if (!recording || !FileFacts::OfPath(to_at, to).on_shm) return;
  Scratch& scratch = recording.scratch();
  AppendAbsolute(scratch.path.Clear(), from_at, from);
  AppendAbsolute(scratch.other_path.Clear(), to_at, to);
  recording.Write(format::ShmRename{recording.Id(call), ShmDevice(), scratch.path.view(),
                                    scratch.other_path.view()});
}

}  // namespace gputrace::interpose
