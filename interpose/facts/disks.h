// Facts about the files that the job writes outside /dev/shm.
#pragma once

#include <cerrno>
#include <cstdint>

#include "interpose/facts/segments.h"

namespace gputrace::interpose {

constexpr bool IsLackOfRoom(int error) { return error == ENOSPC || error == EDQUOT; }

// For a file that was just opened for writing. Returns whether its disk has refused anything.
bool RecordWrittenFile(Recording& recording, const FileFacts& file, int at, const char* path);

// Before its fd is closed, with `pending` bytes still in a stream's buffer. Returns its device.
uint64_t RecordClosingFile(Recording& recording, int fd, uint64_t pending);

void RecordRemovedFile(Recording& recording, const FileFacts& file);

// After a call failed with `error`. These do nothing unless it tells of a disk's lack of room.
void RecordDiskFullAt(Call& call, int error, int at, const char* path, uint64_t size = 0);
void RecordDiskFullOn(Call& call, int error, int fd, uint64_t size);
void RecordDiskFullOnClose(Call& call, int error, uint64_t device);

// glibc's own writes pass no hook. This is for a sign that one failed: a stream's error flag, or
// errno at a failing exit. It records a disk that the job wrote to and that is full: the one with
// that `device`, or any for 0.
void RecordDiskIfFull(Call& call, uint64_t device);

}  // namespace gputrace::interpose
