// Facts about fds. A `result` is what the real call returned, with errno still as it left it.
#pragma once

#include <sys/socket.h>

#include <cstdio>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

using format::FdType;

// What the image started with. For a process with one thread and signals blocked.
void RecordInheritedFds(Recording& recording, bool forked);
// The same from a thread with fds of its own, for which /proc/self still shows the program's.
void RecordFdsFromOutside(Recording& recording);

// Each returns `result`.
int RecordNewFd(Call& call, long result, FdType type, const char* name = nullptr);
int RecordNewFdPair(Call& call, long result, const int* fds, FdType type);
// `path` is relative to `at`; `flags` are those of open.
int RecordOpen(Call& call, long result, int at, const char* path, int flags);
int RecordDuplicate(Call& call, long result, int original);
// For a new fd that could be of any type.
int RecordForeignFd(Call& call, long result);

// After glibc has replaced fds 0 to 2, and closed others, by calls that no hook sees.
void RecordRedirection(Call& call);

// Negative for no stream, or one with no fd. Unlike fileno, it leaves errno alone.
inline int FdOf(const FILE* stream) {
  constexpr int kIsFile = 0x2000;  // _IO_IS_FILEBUF. open_memstream never sets `_fileno`.
  return stream != nullptr && (stream->_flags & kIsFile) != 0 ? stream->_fileno : -1;
}

// Before recvmsg, which overwrites it. Safe on a pointer that the kernel would reject.
size_t ControlCapacity(const msghdr* message);

// After a successful recvmsg whose control buffer had `capacity` bytes, or 0 if that is unknown.
void RecordReceivedFds(Call& call, msghdr& message, size_t capacity);

// Before the real call. `pending` bytes are still in a stream's buffer. Returns the device of a
// file that the job has written, or 0.
uint64_t RecordClose(Call& call, int fd, uint64_t pending = 0);
void RecordCloseRange(Call& call, unsigned first, unsigned last);

// Whether close_range would close anything: it may only set a flag, or be missing from the kernel.
bool CloseRangeCloses(int flags);

auto TraceCloseRange(Call& call, unsigned first, unsigned last, int flags, auto real) {
  if (CloseRangeCloses(flags)) RecordCloseRange(call, first, last);
  return real();
}

constexpr bool Duplicates(int fcntl_command) {
  return fcntl_command == F_DUPFD || fcntl_command == F_DUPFD_CLOEXEC;
}

// Whether the fd was opened on a segment for writing.
bool WritesSegment(int fd);

// Whether it writes to a disk that has refused something, so that a success is a recovery.
bool WritesFullDisk(int fd);
void MarkAsOnFullDisk(int fd);

}  // namespace gputrace::interpose
