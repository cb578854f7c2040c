// The part of one process's heap that keeps growing.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tools/diagnose/growth/excuses.h"
#include "tools/diagnose/host/heap_holders.h"

namespace gputrace {

struct HeapLeak {
  ProcessId process = 0;
  Growth growth;                  // That of the line which gains most.
  uint64_t gain = 0;              // Of all its lines, at their rates, over that time.
  std::vector<HeapShare> shares;  // What each stack that gained held at the top.
  bool never_freed = false;       // Not even as the interpreter shut down.
  bool lost = false;  // As in a Suspect. That is no warming up, however little it is so far.
  Excuse excuse = Excuse::kNone;
  Severity severity = Severity::kWarning;
};

// Among the stacks that are `wanted`, or all. Lines that have an excuse are told of only if no
// other grows.
std::optional<HeapLeak> FindHeapLeak(const Blame& blame, ProcessId id,
                                     const std::function<bool(StackId)>& wanted = {});

// Whether the source's addresses were handed out again while it seemed to hold them.
bool FreedUnseen(const HeapSource& source);

}  // namespace gputrace
