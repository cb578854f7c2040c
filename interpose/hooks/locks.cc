// Locking memory.
#include "interpose/facts/locks.h"

#include "interpose/hooks/hook.h"
#include "interpose/system/own_mappings.h"
#include "trace_format/limited.h"

namespace gputrace::interpose {

using format::kLockedMemory;

HOOK(kLockedMemory, int, mlock, (const void* start, size_t size)) {
  return RecordLock(real_mlock, real_mlock(start, size), start, size);
}

HOOK_WITH_FALLBACK(kLockedMemory, int, mlock2, (const void* start, size_t size, unsigned flags),
                   SYS_mlock2) {
  return RecordLock(real_mlock2, real_mlock2(start, size, flags), start, size);
}

HOOK_EVEN_DORMANT_AS(kLockedMemory, int, mlockall, (int flags), kNoSyscall) {
  return TraceLockOfEverything(real_mlockall, flags, [&] { return real_mlockall(flags); });
}

HOOK(kLockedMemory, int, munlock, (const void* start, size_t size)) {
  RecordUnlock(real_munlock, start, size);
  return real_munlock(start, size);
}

HOOK(kLockedMemory, int, munlockall, ()) {
  RecordUnlockOfEverything(real_munlockall);
  SetFutureLocked(false);
  return real_munlockall();
}

}  // namespace gputrace::interpose
