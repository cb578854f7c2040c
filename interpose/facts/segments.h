// Facts about shared-memory segments: the files under /dev/shm, known by device and inode.
#pragma once

#include <sys/stat.h>

#include <string_view>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

inline constexpr std::string_view kShmFolder = "/dev/shm/";
inline constexpr uint64_t kBlockSize = 512;  // Of st_blocks.

inline bool IsShmPath(const char* path) {
  return strncmp(path, kShmFolder.data(), kShmFolder.size()) == 0;
}

struct FileFacts {
  static FileFacts OfFd(int fd);
  static FileFacts OfOpened(int fd, const char* path);
  static FileFacts OfPath(int at, const char* path, int flags = AT_SYMLINK_NOFOLLOW);

  bool is_segment() const { return on_shm && S_ISREG(status.st_mode); }
  bool is_on_disk() const { return !on_shm && S_ISREG(status.st_mode); }
  uint64_t segment_device() const { return is_segment() ? status.st_dev : 0; }
  uint64_t segment_inode() const { return is_segment() ? status.st_ino : 0; }

  struct stat status = {};
  bool on_shm = false;
};

void RecordSegment(Recording& recording, Call& call, format::ShmAction action,
                   const FileFacts& file, std::string_view name = {}, uint64_t wanted = 0);

// For an fd just opened on a segment. Returns its absolute name, which lasts for the recording.
std::string_view RecordSegmentOpen(Recording& recording, Call& call, const FileFacts& file, int fd,
                                   const char* path, int flags);

// Records only errors that are about /dev/shm: it is full, or a name in it is missing or taken.
void RecordFailedSegmentOpen(Call& call, int error, int at, const char* path);

// What writes have made of it, before the fd is closed.
void RecordSegmentSize(Recording& recording, Call& call, int fd);

// Before a call that gives pages to `size` bytes of the file. It takes them one by one, and gives
// them all back if it fails. Returns whether it was recorded, in which case its end must be.
bool RecordSizing(Call& call, int fd, uint64_t offset, uint64_t size);

// After a call that sets a file's size or adds `size` bytes to it. `error` is 0 on success. The
// file is `fd`, or `path` if that is given.
void RecordResize(Call& call, int fd, const char* path, uint64_t size, int error);

// A stream's last bytes did not fit, and its fd is already gone.
void RecordFullOnClose(Call& call);

// A name goes before the real call, as every release does, and comes back if that fails.
void RecordNameChange(Call& call, format::ShmAction action, int at, const char* path);

// After a successful rename.
void RecordRename(Call& call, int from_at, const char* from, int to_at, const char* to);

}  // namespace gputrace::interpose
