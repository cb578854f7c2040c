// What renderers see of a thread that stands still.
#pragma once

#include <array>
#include <set>
#include <string>

#include "tools/ledger/holding.h"
#include "tools/ledger/stack_source.h"

namespace gputrace {

// What a thread waits for, by its system call and by its frames.
enum class Awaited {
  kUnknown,
  kNothing,  // It runs.
  kSpin,
  kContinuation,  // It is stopped.
  kTime,
  kTask,  // It is a library's helper, with nothing to do.
  kClient,
  kInput,
  kLock,
  kEvent,  // Or a condition, or a queue.
  kThread,
  kThreadPool,  // OpenMP's.
  kChild,
  kWorker,  // The result of a pool's task.
  kBatch,   // From a DataLoader.
  kPipe,
  kReader,  // Its pipe is full.
  kNetwork,
  kFile,
  kFileLock,
  kCollective,
  kGpu,
};

constexpr const char* NameOf(Awaited awaited) {
  constexpr std::array kNames = {
      "unknown", "nothing", "spin",   "continuation", "time",       "task",   "client", "input",
      "lock",    "event",   "thread", "thread-pool",  "child",      "worker", "batch",  "pipe",
      "reader",  "network", "file",   "file-lock",    "collective", "gpu"};
  return kNames[static_cast<size_t>(awaited)];
}

// It may stand for like threads of other processes too.
struct Waiter {
  ProcessId process = 0;
  uint32_t thread = 0;
  Awaited awaited = Awaited::kUnknown;
  std::string detail;  // The collective, the file, or the native library that it waits in.
  Site site;
  StackId stack = 0;
  std::set<int> ranks;
  uint64_t processes = 1;
};

}  // namespace gputrace
