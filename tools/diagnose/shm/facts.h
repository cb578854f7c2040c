// What is concluded of shared memory.
#pragma once

#include "tools/diagnose/text.h"

namespace gputrace {

// Its figures are in `unit`. With neither holders nor `others`, the request itself is to blame.
struct ShmFull {
  format::ShmSpace space;
  Order unit = Order::kByBytes;
  uint64_t used = 0;
  uint64_t others = 0;  // If they are the cause.
  uint64_t unexplained = 0;
};

struct SystemVFull {
  enum class Limit { kOneSegment, kSegments, kBytes };

  format::ShmSpace space;
  Limit limit = Limit::kBytes;
};

// Touching a page for which there is no room raises SIGBUS, and no call fails.
struct Overcommit {
  const Promise& promise;
  bool bus_error = false;  // Otherwise nobody saw what the process died of.
};

// Segments that still had a name when the job was over.
struct Orphans {
  const ShmStore& store;
  Amount total;
};

struct NameTaken {};

struct RemovedOutside {
  bool all_seen = false;  // Of the job.
};

struct SenderExited {
  enum class Lost { kSocket, kManager, kManagersSegments, kName };

  ProcessId sender = 0;
  Lost lost = Lost::kSocket;
};

void Tell(const ShmFull& facts, Words& out);
void Tell(const SystemVFull& facts, Words& out);
void Tell(const Overcommit& facts, Words& out);
void Tell(const Orphans& facts, Words& out);
void Tell(const NameTaken& facts, Words& out);
void Tell(const RemovedOutside& facts, Words& out);
void Tell(const SenderExited& facts, Words& out);

}  // namespace gputrace
