// How processes begin and end.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// Lists end each item with a NUL.
struct Process {
  std::string_view executable;
  std::string_view directory;
  std::string_view arguments;
  std::string_view environment;
  uint64_t masked = 0;  // 1 if the lists hold only what is known to be harmless.
  uint64_t began = 0;   // If it was attached to: the wall time at which its program started.
  GPUTRACE_RECORD(16, "process",
                  F(executable) F(directory) F(arguments) F(environment) F(masked) F(began))
};

// The program changed one of kAdvisedVariables. An empty value is unset.
struct Variable {
  std::string_view name;
  std::string_view value;
  GPUTRACE_RECORD(123, "variable", F(name) F(value))
};

// 0 means unlimited.
struct Limits {
  uint64_t fds = 0;
  uint64_t hard_fds = 0;
  uint64_t address_space = 0;
  uint64_t hard_address_space = 0;
  uint64_t data = 0;
  uint64_t max_mappings = 0;
  // These can be 0, so each is one more than the limit. The process may also be exempt.
  uint64_t locked = 0;
  uint64_t hard_locked = 0;
  uint64_t tasks = 0;
  uint64_t hard_tasks = 0;
  GPUTRACE_RECORD(17, "limits",
                  F(fds) F(hard_fds) F(address_space) F(hard_address_space) F(data) F(max_mappings)
                      F(locked) F(hard_locked) F(tasks) F(hard_tasks))
};

// The kernel's own counts just after a refusal. 0 means unknown.
struct Usage {
  uint64_t fds = 0;
  uint64_t mappings = 0;
  uint64_t max_mappings = 0;
  uint64_t address_space = 0;
  uint64_t data = 0;
  uint64_t system_files = 0;
  uint64_t max_system_files = 0;
  uint64_t locked = 0;
  GPUTRACE_RECORD(18, "usage",
                  F(fds) F(mappings) F(max_mappings) F(address_space) F(data) F(system_files)
                      F(max_system_files) F(locked))
};

// From a monitor: the tasks (threads and processes) around a process, and the limits on them. It
// stands alone, and only those `at_failure` and the last of each process are needed.
struct Tasks {
  uint64_t pid = 0;
  uint64_t at_failure = 0;
  uint64_t threads = 0;
  uint64_t system_tasks = 0;
  uint64_t max_threads = 0;
  uint64_t max_pids = 0;
  // Of the pids cgroup with the least room. The limit is one more than pids.max, or 0 for none.
  uint64_t group_tasks = 0;
  uint64_t group_limit = 0;
  std::string_view group;
  GPUTRACE_RECORD(55, "tasks",
                  F(pid) F(at_failure) F(threads) F(system_tasks) F(max_threads) F(max_pids)
                      F(group_tasks) F(group_limit) F(group))
};

struct Python {
  uint64_t version = 0;  // As PY_VERSION_HEX.
  uint64_t supported = 0;
  uint64_t module = 0;
  GPUTRACE_RECORD(19, "python", F(version) F(supported) F(module))
};

// Written just before a fork: the position in the log that the child names.
struct Fork {
  uint64_t number = 0;
  GPUTRACE_RECORD(20, "fork", F(number))
};

// Written by the parent once it knows its child's pid.
struct Spawn {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t pid = 0;
  GPUTRACE_RECORD(21, "spawn", F(call) F(stack) F(pid))
};

// Written before an exec, and again with `error` if that fails. `pid` is set by a vfork child,
// which writes to its parent's file, and by posix_spawn.
struct Exec {
  uint64_t call = 0;
  uint64_t pid = 0;
  Name path;
  uint64_t error = 0;
  uint64_t masked = 0;  // 1 if `path` is known to be no command line.
  GPUTRACE_RECORD(22, "exec", F(call) F(pid) F(path) F(error) F(masked))
};

// The interpreter has begun to shut down: what follows is no longer the program's work.
struct Teardown {
  GPUTRACE_RECORD(23, "teardown", )
};

struct Exit {
  uint64_t call = 0;
  uint64_t status = 0;
  GPUTRACE_RECORD(24, "exit", F(call) F(status))
};

// A process ended. The monitor also reports processes whose `status` (as from wait) it cannot know.
struct Ended {
  uint64_t call = 0;
  uint64_t pid = 0;
  uint64_t known = 0;
  uint64_t status = 0;
  GPUTRACE_RECORD(25, "ended", F(call) F(pid) F(known) F(status))
};

enum class Absence : uint8_t { kTurnedOff, kReaper, kNotFound, kFailed };

struct NoMonitor {
  Absence reason = Absence::kTurnedOff;
  GPUTRACE_RECORD(26, "no-monitor", F(reason))
};

#undef F

using ProcessRecords = std::tuple<Process, Limits, Usage, Python, Fork, Spawn, Exec, Teardown, Exit,
                                  Ended, NoMonitor, Tasks, Variable>;

}  // namespace gputrace::format
