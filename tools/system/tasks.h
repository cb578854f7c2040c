// What /proc tells of one thread. Reading it disturbs nothing.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace gputrace {

struct TaskState {
  // Empty if it has gone.
  static std::optional<TaskState> Of(pid_t pid, pid_t tid);

  bool stopped() const { return state == 'T' || state == 't'; }

  char state = 'R';
  std::string name;
  pid_t own_tid = 0;   // In its own pid namespace.
  uint64_t waits = 0;  // How often it has begun to wait.
};

// These are read apart, since a thread that has not woken cannot have changed them.
struct TaskWork {
  static TaskWork Of(pid_t pid, pid_t tid);

  uint64_t ticks = 0;         // On a processor.
  uint64_t kernel_ticks = 0;  // Of those.
  uint64_t faults = 0;
  uint64_t bytes = 0;  // Read and written.
};

// Of all its threads.
uint64_t BytesMovedBy(pid_t pid);
std::optional<uint64_t> ProcessorTimeOf(pid_t pid);

// Where a thread that does not run has entered the kernel.
struct BlockedCall {
  // Empty if it runs, or may not be read.
  static std::optional<BlockedCall> Of(pid_t pid, pid_t tid);

  bool operator==(const BlockedCall&) const = default;
  // Whether it ends by itself.
  bool timed() const;

  long number = -1;  // Negative for a fault or a stop.
  std::array<uint64_t, 6> arguments = {};
  uint64_t stack_pointer = 0;
  uint64_t address = 0;
};

}  // namespace gputrace
