// Passing an attach on to the programs that an attached process runs. Its own environment is left
// alone: other threads may be reading it, and many programs hand on a copy that they made earlier.
// In the same way a sandboxed process keeps this library out of them.
#pragma once

#include <alloca.h>

#include <cstddef>

#include "interpose/signals/bus_action.h"

namespace gputrace::interpose {

// The bytes that Following needs, or 0 if `given` should be passed on as it is.
size_t RoomToFollow(char* const* given);
char* const* Following(char* const* given, void* room, size_t size);

// Calls `exec` with the environment for the new program. A vfork child has only the stack for it.
auto WithFollowing(char* const* given, auto exec) {
  const StartingProgram starting;
  const size_t size = RoomToFollow(given);
  if (size == 0) return exec(given);
  void* room = alloca(size);
  return exec(Following(given, room, size));
}

}  // namespace gputrace::interpose
