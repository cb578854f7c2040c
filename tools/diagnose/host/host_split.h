// What a process's host memory is made of. Pages of mapped files and untouched address space are in
// no part: the kernel takes back the one, and has not given the other.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

inline constexpr What kPythonArena = "Python arena";

struct HostSplit {
  uint64_t total() const;
  HostSplit& operator+=(const HostSplit& other);

  uint64_t heap = 0;       // In use.
  uint64_t retained = 0;   // Freed, and kept by malloc. Always 0 if the heap cannot be seen.
  uint64_t python = 0;     // The interpreter's arenas for small objects.
  uint64_t mapped = 0;     // Other private anonymous mappings, as far as they are touched.
  uint64_t copied = 0;     // On write, after a fork.
  uint64_t pinned = 0;     //
  uint64_t shared = 0;     // What is charged to this process, and so to no other.
  uint64_t first_use = 0;  // Of memory that was allocated earlier.
  uint64_t unexplained = 0;
};

struct HostPart {
  uint64_t HostSplit::* bytes;
  const char* key;
  const char* name;  // As it reads after an amount.
};

inline constexpr std::array kHostParts = {
    HostPart{&HostSplit::heap, "heap", "heap in use"},
    HostPart{&HostSplit::retained, "malloc-retained", "freed but kept by malloc"},
    HostPart{&HostSplit::python, "python-objects", "small Python objects"},
    HostPart{&HostSplit::mapped, "mapped", "anonymous mappings"},
    HostPart{&HostSplit::copied, "copy-on-write", "copied on write"},
    HostPart{&HostSplit::pinned, "pinned", "pinned"},
    HostPart{&HostSplit::shared, "shared", "shared"},
    HostPart{&HostSplit::first_use, "first-use", "first use of older allocations"},
    HostPart{&HostSplit::unexplained, "unexplained", "unexplained"}};

// The parts that matter, largest first: "1.2 GiB heap in use and 80 MiB pinned".
std::string Describe(const HostSplit& split);

HostParts PartsOf(const HostSplit& split);

// One process's memory over its life.
class MemoryHistory {
 public:
  enum class Sort {
    kOther,
    kPython,
    kMapped,
    kAllocator,
    kPinned,
    kSegment,
    kSharedMapping,
    kFile
  };

  MemoryHistory(const Blame& blame, ProcessId id);

  // What it gained. A part that shrank is 0.
  HostSplit Between(Time from, Time to) const;
  // What it held that it did not begin with.
  HostSplit At(Time time) const { return Between(-1, time); }

  // What each stack of that sort gained, unless it was importing a module.
  std::vector<Holding> Gains(Sort sort, Time from, Time to) const;

  std::vector<Holding> HeapGains(Time from, Time to) const;

  // What the interpreter's arenas and small heap blocks held at some time from `from` to `to`,
  // apart from imports; and what the arenas that imports made held.
  std::vector<Holding> SmallObjects(Time from, Time to) const;
  uint64_t ImportedObjects(Time time) const;

  // All that each stack has freed, of the blocks that malloc does not simply unmap.
  std::vector<Holding> FreedInArenas() const;

  // Otherwise what is in use cannot be told from what malloc keeps.
  bool SeesWholeHeap() const;

  ProcessId id() const { return id_; }
  // When the process had imported nearly all that it ever did.
  Time imports_done() const { return imports_done_; }

 private:
  bool InArenas(const HeapSource& source) const;
  Time FindImportsDone() const;
  uint64_t Held(Sort sort, Time time) const;
  uint64_t Gain(Sort sort, Time from, Time to) const;
  uint64_t Gain(const Series& series, uint64_t at_birth, Time from, Time to) const;
  uint64_t ArenaGain(Time from, Time to) const;
  uint64_t IdleArenaGain(Time from, Time to) const;
  uint64_t HeaderGain(Time from, Time to) const;
  uint64_t Untouched(Time time) const;
  uint64_t SharedGain(uint64_t resident, Time from, Time to) const;

  const Blame& blame_;
  ProcessId id_;
  const Process& process_;
  std::vector<std::pair<Sort, const MemorySource*>> sources_;
  std::vector<const HeapSource*> outside_arenas_;
  std::vector<const HeapSource*> of_tiny_blocks_;
  uint64_t freed_in_arenas_ = 0;
  Time imports_done_ = 0;
};

// Empty unless the monitor saw the process grow.
HostSplit GainOfHost(const Blame& blame, ProcessId id, Time from, Time to);

}  // namespace gputrace
