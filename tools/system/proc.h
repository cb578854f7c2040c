// What the kernel tells of this host and its processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace_format/layout.h"
#include "trace_format/records.h"

namespace gputrace {

uint64_t MonotonicNow();
uint64_t CpuTime();  // Of this thread.

// The header of a file that this process would write now.
format::FileHeader OwnHeader(format::Writer writer);

struct ProcessState {
  uint64_t started = 0;  // On the monotonic clock, rounded down to a tick.
  bool dead = false;     // It waits only to be reaped.
  int wait_status = 0;
  pid_t parent = 0;
  bool runnable = false;  // Its main thread.
};

// Empty if there is no such process.
std::optional<ProcessState> StateOf(pid_t pid);

// Whether the writer of a file is running. Empty if that was on another host or in another
// container.
std::optional<bool> IsRunning(const format::FileHeader& header);

std::optional<format::Sample> SampleOf(pid_t pid);

// These take time in proportion to the process's pages, and to its mappings.
std::optional<format::Pages> PagesOf(pid_t pid);
std::optional<format::MallocArenas> MallocArenasOf(pid_t pid);

// In rising order. Empty if the process cannot be looked into.
std::optional<std::vector<uint64_t>> FdsOf(pid_t pid);

std::string FdTarget(pid_t pid, uint64_t fd);

}  // namespace gputrace
