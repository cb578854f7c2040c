// What is concluded of the limits on mappings, address space, threads and locked memory.
#pragma once

#include <optional>
#include <vector>

#include "tools/diagnose/text.h"
#include "tools/ledger/less.h"

namespace gputrace {

enum class MemoryLimit { kNone, kMappings, kAddressSpace, kData };

struct OutOfMappings {};

struct OutOfAddressSpace {
  bool data = false;  // It was the limit on private, writable memory.
  uint64_t limit = 0;
  uint64_t used = 0;
  bool request_leads = false;  // It says more than any holder does.
};

// One line may start a modest pool in each of many processes, and those add up.
struct TaskLine {
  Holder largest;
  uint64_t count = 0;
  std::set<ProcessId> processes;
};

// A thread's stack did not fit because of the others.
struct OutOfStacks {
  MemoryLimit limit = MemoryLimit::kNone;
  Amount stacks;
  std::vector<TaskLine> lines;  // The largest first.
};

struct TaskLimit {
  enum class Of { kUser, kCgroup, kThreadsOfHost, kPidsOfHost };

  uint64_t room() const { return Less(limit, level); }

  Of of = Of::kUser;
  uint64_t level = 0;
  uint64_t limit = 0;
};

struct OutOfTasks {
  uint64_t job = 0;  // Its threads and processes.
  std::optional<TaskLimit> limit;
  bool inferred = false;
  bool outside = false;  // Most of what counts against the limit is not the job's.
  std::vector<TaskLine> lines;
};

struct OutOfLocks {
  enum class Request { kRange, kEverything, kSegment, kLockedByDefault };

  Request request = Request::kRange;
  uint64_t limit = 0;
  uint64_t locked = 0;
  uint64_t traced = 0;
  uint64_t asked = 0;
  bool alone = false;  // It could never have fitted, so nothing that was held is to blame.
};

// Of a resource that has no diagnosis of its own, and whose limit is not known.
struct OutOfHandles {
  ResourceId resource;
  uint64_t held = 0;
};

void Tell(const OutOfHandles& facts, Words& out);
void Tell(const OutOfMappings& facts, Words& out);
void Tell(const OutOfAddressSpace& facts, Words& out);
void Tell(const OutOfStacks& facts, Words& out);
void Tell(const OutOfTasks& facts, Words& out);
void Tell(const OutOfLocks& facts, Words& out);

// Empty unless the failure was at one of these limits.
std::optional<Finding> JudgeLimits(const Blame& blame, const Failure& failure);
std::optional<Finding> JudgeLockedMemory(const Blame& blame, const Failure& failure);
// For a failure at no limit on memory.
std::optional<Finding> JudgeTasks(const Blame& blame, const Failure& failure);
Finding JudgeStacks(const Blame& blame, const Failure& failure, MemoryLimit limit);

// The failing process's threads that still have a stack, with those stacks as their bytes.
std::vector<Holding> ThreadsWithStacks(const Failure& failure);

}  // namespace gputrace
