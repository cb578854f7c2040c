#include "interpose/facts/fds.h"

#include <sys/resource.h>

#include <algorithm>

#include "interpose/facts/baseline.h"
#include "interpose/facts/disks.h"
#include "interpose/facts/process.h"
#include "interpose/facts/refusals.h"
#include "interpose/facts/segments.h"
#include "interpose/stack/capture.h"
#include "interpose/stack/source_files.h"
#include "trace_format/secrets/names.h"

namespace gputrace::interpose {
namespace {

using format::ShmAction;

// What is known of each fd. Programs close every number up to their limit, a million or more, and
// those calls must not each become a record.
enum class Known : uint8_t { kClosed, kOpen, kWritesSegment, kWritesFile, kWritesFullDisk };
std::array<std::atomic<Known>, 1 << 20> known_fds;
std::atomic<unsigned> fds_end;  // No fd from here up has been marked.

Known Lookup(int fd) {
  if (fd < 0) return Known::kClosed;
  const auto index = static_cast<size_t>(fd);
  return index < known_fds.size() ? known_fds[index].load(std::memory_order_relaxed) : Known::kOpen;
}

void Mark(unsigned fd, Known state) {
  if (fd >= known_fds.size()) return;
  known_fds[fd].store(state, std::memory_order_relaxed);
  unsigned end = fds_end.load(std::memory_order_relaxed);
  while (end <= fd && !fds_end.compare_exchange_weak(end, fd + 1)) {
  }
}

[[gnu::hot]] [[gnu::flatten]] void Acquire(Recording& recording, Call& call, long fd, FdType type,
                                           format::Acquire record, Known state = Known::kOpen) {
  record.call = recording.Id(call);
  record.stack = StackOf(recording);
  record.key = {static_cast<uint64_t>(fd)};
  record.traits = static_cast<uint64_t>(type);
  recording.Write(record);
  Mark(fd, state);
}

[[gnu::noinline]] void Refuse(Call& call, int error, const char* name = nullptr) {
  if (error != EMFILE && error != ENFILE) return;
  if (Recording recording; recording) {
    // The kernel has not looked for it, so it need not be a file's.
    format::Text<format::kMaxNameSize + 1> shown;
    format::secrets::AppendWithoutUrls(shown, name == nullptr ? "" : name);
    RecordExhaustion(recording, call,
                     {.error = static_cast<uint64_t>(error), .name = {shown.view()}});
  }
}

FdType TypeOf(const struct stat& file) {
  if (S_ISREG(file.st_mode)) return FdType::kFile;
  if (S_ISDIR(file.st_mode)) return FdType::kDirectory;
  if (S_ISFIFO(file.st_mode)) return FdType::kPipe;
  return S_ISSOCK(file.st_mode) ? FdType::kSocket : FdType::kOther;
}

void AcquireForeign(Recording& recording, Call& call, int fd, bool further = false) {
  const FileFacts file = FileFacts::OfFd(fd);
  if (file.is_segment()) RecordSegment(recording, call, ShmAction::kOpened, file);
  Acquire(recording, call, fd, TypeOf(file.status),
          {.device = file.segment_device(), .inode = file.segment_inode(), .further = further});
}

// Returns its name.
std::string_view Inherit(Recording& recording, int fd, const FileFacts& file) {
  Path& name = recording.scratch().path.Clear();
  AppendFdTarget(name, fd);
  recording.Write(format::Inherit{static_cast<uint64_t>(fd),
                                  1,
                                  static_cast<uint64_t>(TypeOf(file.status)),
                                  {name.view()},
                                  file.segment_device(),
                                  file.segment_inode()});
  return name.view();
}

// How many numbers the kernel's table has room for, if a fair share of them is in use. Otherwise 0.
unsigned DenseTableSize(Recording& recording) {
  // Listing an fd costs as much as trying thirty numbers, and asking as much as listing a few.
  constexpr unsigned kNumbersPerFd = 16;
  constexpr unsigned kFewFds = 8;
  constexpr std::string_view kField = "\nFDSize:";
  const auto open = std::ranges::count_if(
      std::span(known_fds).first(fds_end.load()),
      [](const auto& known) { return known.load(std::memory_order_relaxed) != Known::kClosed; });
  if (open <= kFewFds) return 0;
  std::string_view status = File("/proc/self/status", O_RDONLY).Read(recording.scratch().bytes);
  status.remove_prefix(std::min(status.find(kField), status.size()));
  const uint64_t size = NumberIn(status);
  return size / kNumbersPerFd <= static_cast<uint64_t>(open) ? size : 0;
}

// The kernel makes an inode for each fd that /proc lists, so many fds are quicker found by trying
// each number. That also does without /proc, or with no fd left to read it.
void ForEachOpenFd(Recording& recording, auto visit) {
  constexpr unsigned kLeastTried = 1024;
  unsigned end = DenseTableSize(recording);
  if (end == 0) {
    const File folder("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (folder.ok()) {
      return ForEachListedFd(folder, recording.scratch().bytes, [&](int fd) {
        if (fd != folder.fd()) visit(fd);
      });
    }
    end = std::max(fds_end.load(), kLeastTried);
  }
  for (unsigned fd = 0; fd < end; ++fd) {
    if (Sys(SYS_fcntl, fd, F_GETFD) >= 0) visit(static_cast<int>(fd));
  }
}

}  // namespace

// A forked child lists its fds too: its parent's other threads went on until the fork itself.
void RecordInheritedFds(Recording& recording, bool forked) {
  format::Inherit range;
  ForEachOpenFd(recording, [&](int fd) {
    if (Lookup(fd) == Known::kClosed) Mark(fd, Known::kOpen);
    if (!forked) {
      Inherit(recording, fd, FileFacts::OfFd(fd));
      return;
    }
    if (range.fd + range.count != static_cast<uint64_t>(fd)) {
      if (range.count != 0) recording.Write(range);
      range = {.fd = static_cast<uint64_t>(fd)};
    }
    ++range.count;
  });
  if (range.count != 0) recording.Write(range);
}

void RecordFdsFromOutside(Recording& recording) {
  const File folder("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  ForEachListedFd(folder, recording.scratch().bytes, [&](int fd) {
    format::Text<16> link;
    link << static_cast<uint64_t>(fd);
    const FileFacts file = FileFacts::OfPath(static_cast<int>(folder.fd()), link.c_str(), 0);
    Mark(fd, file.is_segment() ? Known::kWritesSegment : Known::kOpen);
    RecordSegmentBeforeAttach(recording, file, Inherit(recording, fd, file));
  });
}

int RecordNewFd(Call& call, long result, FdType type, const char* name) {
  if (result < 0) {
    Refuse(call, errno, name);
  } else if (Recording recording; recording) {
    Acquire(recording, call, result, type, {.name = {name == nullptr ? "" : name}});
  }
  return static_cast<int>(result);
}

int RecordNewFdPair(Call& call, long result, const int* fds, FdType type) {
  if (result < 0) {
    Refuse(call, errno);
  } else if (Recording recording; recording) {
    Acquire(recording, call, fds[0], type, {});
    Acquire(recording, call, fds[1], type, {.further = 1});
  }
  return static_cast<int>(result);
}

[[gnu::hot]] int RecordOpen(Call& call, long result, int at, const char* path, int flags) {
  if (result < 0) {
    Refuse(call, errno, path);
    RecordFailedSegmentOpen(call, errno, at, path);
    RecordDiskFullAt(call, errno, at, path);
  } else if (Recording recording; recording) {
    const int fd = static_cast<int>(result);
    const bool writes = (flags & O_ACCMODE) != O_RDONLY;
    // Most opens read a file by its full path, and need no look at what they got.
    const bool plain = !writes && (flags & O_CREAT) == 0 && *path == '/' && !IsShmPath(path);
    const FileFacts file = plain ? FileFacts() : FileFacts::OfOpened(fd, path);
    std::string_view name = path;
    if (file.is_segment()) name = RecordSegmentOpen(recording, call, file, fd, path, flags);
    Known state = file.is_segment() && writes ? Known::kWritesSegment : Known::kOpen;
    if (writes && file.is_on_disk()) {
      const bool full = RecordWrittenFile(recording, file, at, path);
      state = full ? Known::kWritesFullDisk : Known::kWritesFile;
    }
    const bool folder = (flags & O_TMPFILE) == O_DIRECTORY;
    Acquire(recording, call, fd, folder ? FdType::kDirectory : FdType::kFile,
            {.name = {name}, .device = file.segment_device(), .inode = file.segment_inode()},
            state);
    if (!writes) NoticeSourceFile(recording, fd, file.is_segment() ? path : name);
  }
  return static_cast<int>(result);
}

int RecordDuplicate(Call& call, long result, int original) {
  if (result < 0) {
    Refuse(call, errno);
  } else if (Recording recording; recording && result != original) {
    Acquire(recording, call, result, FdType::kDuplicate,
            {.source = static_cast<uint64_t>(original) + 1},
            std::max(Lookup(original), Known::kOpen));
  }
  return static_cast<int>(result);
}

int RecordForeignFd(Call& call, long result) {
  if (result < 0) {
    Refuse(call, errno);
  } else if (Recording recording; recording) {
    AcquireForeign(recording, call, static_cast<int>(result));
  }
  return static_cast<int>(result);
}

void RecordRedirection(Call& call) {
  constexpr int kStandardFds = 3;
  if (CurrentRole() != Role::kTraced) return;
  for (unsigned fd = kStandardFds; fd < fds_end.load(); ++fd) {
    if (Sys(SYS_fcntl, fd, F_GETFD) == -EBADF) RecordClose(call, static_cast<int>(fd));
  }
  if (Recording recording; recording) {
    for (int fd = 0; fd < kStandardFds; ++fd) AcquireForeign(recording, call, fd, fd != 0);
  }
}

size_t ControlCapacity(const msghdr* message) {
  if (CurrentRole() != Role::kTraced) return 0;
  return Readable(reinterpret_cast<uintptr_t>(message), sizeof *message) ? message->msg_controllen
                                                                         : 0;
}

void RecordReceivedFds(Call& call, msghdr& message, size_t capacity) {
  constexpr int kPidFdMessage = 4;  // SCM_PIDFD
  if (message.msg_control == nullptr) return;
  size_t needed = message.msg_controllen + CMSG_LEN(sizeof(int));
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;) {
    const size_t offset = reinterpret_cast<char*>(part) - static_cast<char*>(message.msg_control);
    if (part->cmsg_len < CMSG_LEN(0) || offset + part->cmsg_len > message.msg_controllen) break;
    if (part->cmsg_level == SOL_SOCKET &&
        (part->cmsg_type == SCM_RIGHTS || part->cmsg_type == kPidFdMessage)) {
      needed = offset + part->cmsg_len + sizeof(int);
      const std::span fds(reinterpret_cast<const int*>(CMSG_DATA(part)),
                          (part->cmsg_len - CMSG_LEN(0)) / sizeof(int));
      Recording recording;
      for (const int& fd : fds) {
        if (recording && fd >= 0) AcquireForeign(recording, call, fd, &fd != fds.data());
      }
    }
    const size_t next = offset + CMSG_ALIGN(part->cmsg_len);
    if (next + sizeof *part > message.msg_controllen) break;
    part = reinterpret_cast<cmsghdr*>(static_cast<char*>(message.msg_control) + next);
  }
  // At the fd limit the call succeeds and drops the fd. A buffer that was too small looks the same,
  // except that it has no room left.
  if ((message.msg_flags & MSG_CTRUNC) != 0 && needed <= capacity) Refuse(call, EMFILE);
}

[[gnu::hot]] [[gnu::flatten]] uint64_t RecordClose(Call& call, int fd, uint64_t pending) {
  if (CurrentRole() != Role::kTraced || Lookup(fd) == Known::kClosed) return 0;
  Recording recording;
  if (!recording) return 0;
  NoticeTeardown(recording);
  if (WritesSegment(fd)) RecordSegmentSize(recording, call, fd);
  const uint64_t disk =
      Lookup(fd) >= Known::kWritesFile ? RecordClosingFile(recording, fd, pending) : 0;
  Mark(fd, Known::kClosed);
  recording.Write(format::Release{recording.Id(call), {static_cast<uint64_t>(fd)}});
  return disk;
}

void RecordCloseRange(Call& call, unsigned first, unsigned last) {
  Recording recording;
  if (!recording || first > last) return;
  for (unsigned fd = first; fd <= last && fd < fds_end.load(); ++fd) Mark(fd, Known::kClosed);
  recording.Write(format::Release{recording.Id(call), {first}, uint64_t{last} - first + 1});
}

bool CloseRangeCloses(int flags) {
  constexpr int kUnshare = 2;  // CLOSE_RANGE_UNSHARE
  return CurrentRole() == Role::kTraced && (flags & ~kUnshare) == 0 &&
         Sys(SYS_close_range, ~0U, ~0U, 0) == 0;
}

bool WritesSegment(int fd) { return Lookup(fd) == Known::kWritesSegment; }

bool WritesFullDisk(int fd) { return Lookup(fd) == Known::kWritesFullDisk; }
void MarkAsOnFullDisk(int fd) { Mark(fd, Known::kWritesFullDisk); }

}  // namespace gputrace::interpose
