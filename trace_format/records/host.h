// What the monitor sees of host memory. A cgroup is known by its path in /proc/PID/cgroup, and the
// empty path is the whole machine.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// Where the process's memory is charged from now on.
struct Cgroup {
  uint64_t pid = 0;
  std::string_view path;
  GPUTRACE_RECORD(45, "cgroup", F(pid) F(path))
};

enum class MemoryScopeKind : uint8_t { kMachine, kCgroupV1, kCgroupV2 };

// It stands alone, and may be thinned, but not the last one of its path, nor the last before an
// OomKill.
struct HostMemory {
  std::string_view path;
  MemoryScopeKind kind = MemoryScopeKind::kMachine;
  uint64_t limit = 0;  // 0 if it has none of its own.
  uint64_t used = 0;   // Without `cache`.
  uint64_t cache = 0;  // What the kernel takes back before it kills.
  uint64_t shared = 0;
  uint64_t swap_left = 0;
  uint64_t counts_kills = 0;  // Otherwise no OomKill can follow.
  GPUTRACE_RECORD(46, "host-memory",
                  F(path) F(kind) F(limit) F(used) F(cache) F(shared) F(swap_left) F(counts_kills))
};

// The kernel's count of processes that its OOM killer ended there rose by `kills` in the last
// `duration` nanoseconds.
struct OomKill {
  std::string_view path;
  uint64_t kills = 0;
  uint64_t duration = 0;
  GPUTRACE_RECORD(47, "oom-kill", F(path) F(kills) F(duration))
};

// From /proc/PID/smaps_rollup. A page that n processes map adds 1/n to a proportional size; those
// are 0 before Linux 5.3. It stands alone, and may be thinned.
struct Pages {
  uint64_t pid = 0;
  uint64_t anonymous = 0;
  uint64_t proportional_anonymous = 0;
  uint64_t shared = 0;
  uint64_t proportional_shared = 0;
  uint64_t shared_dirty = 0;
  GPUTRACE_RECORD(48, "pages",
                  F(pid) F(anonymous) F(proportional_anonymous) F(shared) F(proportional_shared)
                      F(shared_dirty))
};

// The size of the program break and of glibc's arenas for threads, from /proc/PID/maps. It stands
// alone, and may be thinned.
struct MallocArenas {
  uint64_t pid = 0;
  uint64_t bytes = 0;
  GPUTRACE_RECORD(49, "malloc-arenas", F(pid) F(bytes))
};

// The monitor got SIGTERM, as a whole job does before a scheduler kills it.
struct ToldToStop {
  GPUTRACE_RECORD(50, "told-to-stop", )
};

#undef F

using HostRecords = std::tuple<Cgroup, HostMemory, OomKill, Pages, MallocArenas, ToldToStop>;

}  // namespace gputrace::format
