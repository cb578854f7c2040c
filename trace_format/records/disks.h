// The files that a job writes outside /dev/shm, and the file systems that refuse them. No write
// that succeeds is recorded: a file is measured as it is opened and closed.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

enum class FileAction : uint8_t { kOpened, kMeasured, kClosed, kRemoved };

// A regular file. Only kOpened, which is for writing, has a `stack` and a `name`.
struct DiskFile {
  FileAction action = FileAction::kOpened;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t allocated = 0;
  uint64_t links = 0;
  uint64_t stack = 0;
  Name name;
  GPUTRACE_RECORD(126, "disk-file",
                  F(action) F(device) F(inode) F(allocated) F(links) F(stack) F(name))
};

// A call failed with ENOSPC or EDQUOT. The figures are 0 if they are not known.
struct DiskFull {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t error = 0;
  uint64_t size = 0;
  std::string_view name;
  uint64_t device = 0;
  std::string_view mount;
  uint64_t bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t inodes = 0;
  uint64_t free_inodes = 0;
  GPUTRACE_RECORD(127, "disk-full",
                  F(call) F(stack) F(error) F(size) F(name) F(device) F(mount) F(bytes)
                      F(used_bytes) F(inodes) F(free_inodes))
};

// From a monitor, just after that: a file that some process of the job has open for writing.
struct WrittenFile {
  uint64_t pid = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t allocated = 0;
  GPUTRACE_RECORD(128, "written-file", F(pid) F(device) F(inode) F(allocated))
};

#undef F

using DiskRecords = std::tuple<DiskFile, DiskFull, WrittenFile>;

}  // namespace gputrace::format
