// Facts about locked memory. A `result` is what the real call returned, with errno as it left it.
#pragma once

#include <cstddef>

#include "interpose/log/recording.h"
#include "interpose/process/locking.h"
#include "interpose/process/sandbox.h"

namespace gputrace::interpose {

// These return `result`.
int RecordLock(Call& call, int result, const void* start, size_t size);
int RecordSegmentLock(int result, int id);

void RecordLockOfEverything(Call& call, const LockOutcome& outcome, int flags);

// Wraps an mlockall, which `real` makes.
int TraceLockOfEverything(Call& call, int flags, auto real) {
  if (Sandboxed()) return static_cast<int>(real());
  CurrentRole();  // An image that begins later would have its mappings locked.
  const int given_errno = errno;
  ExpectLockOfEverything(flags);
  const LockOutcome outcome = FinishLockOfEverything(static_cast<int>(real()), flags);
  if (outcome.result == 0) errno = given_errno;
  RecordLockOfEverything(call, outcome, flags);
  return outcome.result;
}

// After a mapping with MAP_LOCKED was made.
void RecordLockedMapping(Recording& recording, const void* start, size_t size);

// These come before the real call.
void RecordUnlock(Call& call, const void* start, size_t size);
void RecordUnlockOfEverything(Call& call);
void RecordSegmentUnlock(int id);

// Unmapping unlocks too.
void NoticeUnmapping(Recording& recording, const void* start, size_t size);

}  // namespace gputrace::interpose
