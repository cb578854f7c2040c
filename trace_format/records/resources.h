// Resources, and the definitions that their records refer to.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// The resources with rules of their own. Any other name is a handle: a key, and perhaps a size.
inline constexpr std::string_view kFd = "fd";
inline constexpr std::string_view kShm = "shm";
inline constexpr std::string_view kMapping = "mapping";

// The `device` of System V segments, whose `inode` is their id plus one.
inline constexpr uint64_t kSystemVDevice = 1;

// Definitions. Ids count from 1 in each file, and 0 means none.

struct Call {
  uint64_t id = 0;
  std::string_view function;
  std::string_view resource;  // Empty for a call that acquires and releases nothing.
  GPUTRACE_RECORD(1, "call", F(id) F(function) F(resource))
};

struct Module {
  uint64_t id = 0;
  std::string_view path;
  Blob build_id;
  std::string_view target;  // Of the path, if that is a link: often it carries the full version.
  GPUTRACE_RECORD(2, "module", F(id) F(path) F(build_id) F(target))
};

struct Code {
  uint64_t id = 0;
  std::string_view file;
  std::string_view function;
  uint64_t first_line = 0;
  Blob line_table;  // Only for frames that have offsets.
  // Of the file as it was loaded, or 0 if unknown: see source_identity.h.
  uint64_t stamp = 0;
  uint64_t sum = 0;
  GPUTRACE_RECORD(3, "code", F(id) F(file) F(function) F(first_line) F(line_table) F(stamp) F(sum))
};

// A run of frames, outermost first, inside the run `parent`. Each frame is two varints: a module
// and an address in its file, or a code object and (position * 2 + is an entry frame).
struct Frames {
  // Values of `python`, by what a position is. Version 1 has byte offsets.
  static constexpr uint64_t kOffsets = 1;
  static constexpr uint64_t kLines = 2;

  uint64_t id = 0;
  uint64_t parent = 0;
  uint64_t python = 0;
  Blob frames;
  GPUTRACE_RECORD(4, "frames", F(id) F(parent) F(python) F(frames))
};

struct Stack {
  uint64_t id = 0;
  uint64_t python = 0;
  uint64_t native = 0;
  uint64_t thread_start = 0;  // The stack that started this thread.
  GPUTRACE_RECORD(5, "stack", F(id) F(python) F(native) F(thread_start))
};

// Later records of the segment come from this thread.
struct Thread {
  uint64_t tid = 0;
  GPUTRACE_RECORD(6, "thread", F(tid))
};

// Resources.

enum class FdType : uint8_t {
  kOther,
  kFile,
  kDirectory,
  kPipe,
  kSocket,
  kEvent,
  kEpoll,
  kTimer,
  kSignal,
  kInotify,
  kPid,
  kMemory,
  kTerminal,
  kDuplicate,
};

// The `traits` of a mapping. The three lowest bits are its protection.
inline constexpr uint64_t kMappingProtection = 7;
inline constexpr uint64_t kMappingShared = 8;
inline constexpr uint64_t kMappingAnonymous = 16;
inline constexpr uint64_t kMappingCounted = 32;  // Each acquisition needs its own release.
inline constexpr uint64_t kMappingMoved = 64;    // It continues the mapping at `source` - 1.

// Stamped after the real call. It replaces whatever had the key, or lay in the range.
struct Acquire {
  uint64_t call = 0;
  uint64_t stack = 0;
  Key key;
  uint64_t traits = 0;  // FdType for an fd.
  uint64_t size = 0;
  Name name;
  uint64_t source = 0;  // One more than the fd that was duplicated or mapped.
  uint64_t device = 0;  // With `inode`, the shared-memory segment that it holds.
  uint64_t inode = 0;
  uint64_t further = 0;  // 1 if an earlier record came from the same call, as with a pipe.
  GPUTRACE_RECORD(7, "acquire",
                  F(call) F(stack) F(key) F(traits) F(size) F(name) F(source) F(device) F(inode)
                      F(further))
};

// Stamped before the real call. `size` makes it a range of addresses or of fds. If the call then
// fails, a Refuse with the same call and `key` undoes it.
struct Release {
  uint64_t call = 0;
  Key key;
  uint64_t size = 0;
  uint64_t stack = 0;  // Only for a library's handle that was not known to be live.
  GPUTRACE_RECORD(8, "release", F(call) F(key) F(size) F(stack))
};

struct Refuse {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t error = 0;  // An errno value, or the API's own status.
  uint64_t size = 0;
  Name name;
  Key key;
  uint64_t device = 0;
  GPUTRACE_RECORD(9, "refuse", F(call) F(stack) F(error) F(size) F(name) F(key) F(device))
};

// A call whose successes are not otherwise recorded worked again after a Refuse.
struct Recover {
  uint64_t call = 0;
  GPUTRACE_RECORD(10, "recover", F(call))
};

// An fd that was open when the image started. A forked child gives only the range.
struct Inherit {
  uint64_t fd = 0;
  uint64_t count = 0;
  uint64_t traits = 0;
  Name name;
  uint64_t device = 0;
  uint64_t inode = 0;
  GPUTRACE_RECORD(11, "inherit", F(fd) F(count) F(traits) F(name) F(device) F(inode))
};

// Shared memory.

enum class ShmAction : uint8_t { kSeen, kCreated, kOpened, kSized, kLinked, kUnlinked, kSizing };

// The state of a segment after `action`, or before it for kUnlinked and kSizing.
struct Shm {
  uint64_t call = 0;
  uint64_t stack = 0;
  ShmAction action = ShmAction::kSeen;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t allocated = 0;
  uint64_t links = 0;
  Name name;
  // For kSizing: the most that `allocated` can come to during the call. The process's next kSized
  // or kSeen of the segment ends that call.
  uint64_t wanted = 0;
  GPUTRACE_RECORD(12, "shm",
                  F(call) F(stack) F(action) F(device) F(inode) F(size) F(allocated) F(links)
                      F(name) F(wanted))
};

// A file or folder under /dev/shm got a new path.
struct ShmRename {
  uint64_t call = 0;
  uint64_t device = 0;
  std::string_view from;
  std::string_view to;
  GPUTRACE_RECORD(13, "shm-rename", F(call) F(device) F(from) F(to))
};

// For System V: shmall, shmmni, and shmmax as `max_size`.
struct ShmSpace {
  uint64_t device = 0;
  uint64_t bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t inodes = 0;
  uint64_t free_inodes = 0;
  uint64_t max_size = 0;
  uint64_t page_size = 0;
  GPUTRACE_RECORD(14, "shm-space",
                  F(device) F(bytes) F(free_bytes) F(inodes) F(free_inodes) F(max_size)
                      F(page_size))

  uint64_t page() const { return page_size != 0 ? page_size : 4096; }
};

// The process bound a Unix socket, from which others may fetch its fds.
struct Bind {
  uint64_t call = 0;
  Name name;
  GPUTRACE_RECORD(15, "bind", F(call) F(name))
};

#undef F

using ResourceRecords = std::tuple<Acquire, Release, Call, Module, Code, Frames, Stack, Thread,
                                   Refuse, Recover, Inherit, Shm, ShmRename, ShmSpace, Bind>;

}  // namespace gputrace::format
