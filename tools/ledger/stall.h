// Where a process's threads stood while its main thread did not move, and how it failed.
//
//     since           seen             ended
//       |--- still ---[reading]--- still ---|--- moves on ...
//
// A thread *moves* when it comes to a state that it has not been in lately: another line, or other
// values in its variables. So a loop that polls is as still as a thread that is blocked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/ledger/stack_table.h"
#include "tools/ledger/time.h"
#include "trace_format/records/stalls.h"

namespace gputrace {

// Threads that stand alike.
struct ThreadStack {
  std::vector<uint32_t> ids;  // Never empty.
  std::string name;           // Of the first.
  format::Wait wait = format::Wait::kUnknown;
  bool timed = false;           // The wait ends by itself, though it may be begun again.
  Time still = 0;               // 0 if it moves, or nobody followed it.
  bool busy = false;            // It was using a processor, or moving bytes.
  uint32_t holder = 0;          // The thread that has its lock, or that it joins, if that is known.
  std::vector<uint32_t> peers;  // Pids: its child, the other ends of its pipes, its file's locker.
  std::string object;           // The file that it waits for.
  StackId stack = 0;
};

struct Stall {
  // Null if the reading failed.
  const ThreadStack* main() const { return threads.empty() ? nullptr : threads.data(); }

  Time since = 0;
  Time seen = 0;
  std::optional<Time> ended;
  bool moving = false;  // It is only a glimpse of a process that ran on.
  bool listens = false;
  std::string gap;
  std::vector<ThreadStack> threads;  // The main thread comes first, by itself.
};

struct Stalls {
  // Returns where it is kept.
  Stall& Add(Stall stall);
  void End(Time time, const StackTable& stacks);

  std::vector<Stall> latest;  // A few, in order.
  std::optional<Stall> glimpse;
  // The longest stall that ended, for some stacks of the main thread. It lacks the last to end.
  std::vector<std::pair<StackId, Time>> outlasted;
};

struct Raised {
  Time time = 0;
  uint32_t thread = 0;
  bool uncaught = false;  // Otherwise the program printed it, and may have gone on.
  bool chained = false;
  std::string type;
  std::string message;
  StackId stack = 0;
};

struct Crash {
  Time time = 0;
  int signal = 0;
  StackId stack = 0;
};

}  // namespace gputrace
