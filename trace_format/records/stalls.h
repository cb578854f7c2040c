// Where threads stood, and the exceptions that they printed. A monitor reads both from outside, so
// these records spell their stacks out: see tools/ledger/spelled_stack.h.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// What the kernel has a thread do.
enum class Wait : uint8_t {
  kUnknown,
  kRunning,
  kSpinning,  // It runs, and nothing changes.
  kStopped,
  kSleep,
  kLock,        // Any futex of its own process: also an event, a queue or a condition.
  kSharedLock,  // One that other processes can reach.
  kThread,
  kChild,
  kReading,  // From a pipe or a Unix socket.
  kWriting,
  kNetwork,
  kClients,  // It listens, or runs an event loop.
  kTerminal,
  kFile,
  kFileLock,
};

// Begins a reading of a process's threads. `age` is how long its main thread had not moved. It is 0
// for a process that moves, and was read because one beside it does not.
struct Stall {
  uint64_t pid = 0;
  uint64_t age = 0;
  uint64_t listens = 0;  // On a TCP port.
  std::string_view gap;  // Why something could not be read.
  GPUTRACE_RECORD(119, "stall", F(pid) F(age) F(listens) F(gap))
};

// Like threads of that reading. tools/ledger/stall.h explains the fields.
struct Standing {
  uint64_t pid = 0;
  Blob threads;  // Varints, as `peers` is.
  std::string_view name;
  Wait wait = Wait::kUnknown;
  uint64_t timed = 0;
  uint64_t still = 0;
  uint64_t busy = 0;
  uint64_t holder = 0;
  Blob peers;
  std::string_view object;
  std::string_view names;
  Blob python;
  Blob native;
  GPUTRACE_RECORD(120, "standing",
                  F(pid) F(threads) F(name) F(wait) F(timed) F(still) F(busy) F(holder) F(peers)
                      F(object) F(names) F(python) F(native))
};

// The main thread moves again. It was last seen still `age` before.
struct Moved {
  uint64_t pid = 0;
  uint64_t age = 0;
  GPUTRACE_RECORD(121, "moved", F(pid) F(age))
};

// A Python exception whose traceback a thread printed, or that ended the interpreter.
struct Exception {
  uint64_t pid = 0;
  uint64_t thread = 0;
  uint64_t uncaught = 0;
  uint64_t chained = 0;  // It was raised while another was being handled.
  std::string_view type;
  std::string_view message;  // Masked.
  std::string_view names;
  Blob python;
  GPUTRACE_RECORD(122, "exception",
                  F(pid) F(thread) F(uncaught) F(chained) F(type) F(message) F(names) F(python))
};

// From the process itself: a thread is about to raise a signal that ends programs.
struct Fatal {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t signal = 0;
  GPUTRACE_RECORD(125, "fatal", F(call) F(stack) F(signal))
};

#undef F

using StallRecords = std::tuple<Stall, Standing, Moved, Exception, Fatal>;

}  // namespace gputrace::format
