// Facts about the process itself and its children.
#pragma once

#include <sched.h>

#include <cstdint>

#include "interpose/log/recording.h"
#include "interpose/process/forks.h"
#include "interpose/signals/mapped_access.h"

namespace gputrace::interpose {

void RecordProcess(Recording& recording, bool forked);
void RecordLimits(Recording& recording);

// `result` is the child's pid, or negative with `error` set. `program` is what it will exec.
void RecordSpawn(Call& call, long result, int error, const char* program = nullptr);

// In the parent, once a child has stopped using this thread's variables.
inline void EndSharing() {
  --thread_state.sharing;
  thread_state.child_is_sandboxed = false;
  ForgetSignalState();  // The child may have noted its own mask there.
}

// Wraps a clone, which `real` makes, that runs no fork handlers. In the child it may not return.
auto TraceClone(Call& call, unsigned long flags, auto real) {
  if (!MayBeTraced() || (flags & CLONE_THREAD) != 0) return real();
  const bool shares_memory = (flags & CLONE_VM) != 0;
  if (shares_memory) {
    ++thread_state.sharing;
  } else {
    BeforeFork();
  }
  const auto result = real();
  if (!shares_memory) AfterFork();
  // Otherwise the child goes on using this thread's variables for as long as it lives.
  if (shares_memory && ((flags & CLONE_VFORK) != 0 || result < 0)) EndSharing();
  if (result != 0) RecordSpawn(call, result, errno);
  return result;
}

// Before an exec, and again with the error if it returns.
void RecordExec(Call& call, const char* program, int error);

void RecordExit(Call& call, int status);

// `status` is as from wait.
void RecordChildEnd(Call& call, long pid, int status);

// Marks, once, that the interpreter has begun to shut down. Returns whether this call did.
bool NoticeTeardown(Recording& recording);

// For an interpreter that has begun to shut down, and has freed no variable yet.
void AwaitLastLook();

}  // namespace gputrace::interpose
