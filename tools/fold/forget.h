// What a replay forgets before it is saved. What is left is bounded by what the job holds and by
// how many different things it does, however long it goes on doing them.
#pragma once

#include "tools/replay/host_replay.h"

namespace gputrace {

// How much of what is over and unremarkable a checkpoint keeps.
struct Generosity {
  size_t processes = 0;  // The latest to finish.
  size_t names = 64;     // Of dead segments, and of sockets.
  bool charts = true;    // Their past is the first to go.
  bool marks = true;     // No verdict needs these.
};

// The host must have the whole ledger. After this it can only be saved, or made to forget more.
void Forget(HostReplay& host, Generosity generosity);

}  // namespace gputrace
