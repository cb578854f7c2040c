#include "interpose/facts/locks.h"

#include <sys/shm.h>

#include "interpose/facts/handles.h"
#include "interpose/facts/mappings.h"
#include "interpose/stack/capture.h"
#include "trace_format/limited.h"

namespace gputrace::interpose {
namespace {

using format::kLockedMemory;

struct Pages {
  uint64_t start;
  uint64_t size;
};

// All that was ever locked lies between these, so most processes unmap at no further cost.
std::atomic<uint64_t> lowest_lock = UINT64_MAX;
std::atomic<uint64_t> highest_lock;
std::atomic<bool> locked_a_segment;

Pages PagesOf(const void* start, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  const uint64_t within = address % PageSize();
  return {address - within, WholePages(size + within)};
}

void Write(Recording& recording, Call& call, uint64_t key, uint64_t size, uint64_t traits = 0) {
  recording.Write(format::Acquire{.call = recording.Id(call),
                                  .stack = StackOf(recording),
                                  .key = {key},
                                  .traits = traits,
                                  .size = size});
}

void WriteRange(Recording& recording, Call& call, Pages pages) {
  const uint64_t end = pages.start + pages.size;
  uint64_t seen = lowest_lock.load();
  while (pages.start < seen && !lowest_lock.compare_exchange_weak(seen, pages.start)) continue;
  seen = highest_lock.load();
  while (end > seen && !highest_lock.compare_exchange_weak(seen, end)) continue;
  Write(recording, call, pages.start, pages.size);
}

// With a limit of 0 the error is EPERM.
void Refused(Call& call, uint64_t size) {
  if (errno == ENOMEM || errno == EPERM || errno == EAGAIN) RecordOutOfMemory(call, size, errno);
}

}  // namespace

int RecordLock(Call& call, int result, const void* start, size_t size) {
  if (result != 0) {
    Refused(call, PagesOf(start, size).size);
  } else if (Recording recording; recording) {
    WriteRange(recording, call, PagesOf(start, size));
  }
  return result;
}

void RecordLockOfEverything(Call& call, const LockOutcome& outcome, int flags) {
  if (outcome.result != 0) {
    Refused(call, outcome.address_space);
  } else if (Recording recording; recording) {
    Write(recording, call, format::kLockOfEverything, 0, static_cast<unsigned>(flags));
  }
}

int RecordSegmentLock(int result, int id) {
  static constinit Call call("shmctl(SHM_LOCK)", kLockedMemory);
  shmid_ds state = {};
  if (CurrentRole() != Role::kTraced || Sys(SYS_shmctl, id, IPC_STAT, &state) != 0) return result;
  const uint64_t size = WholePages(state.shm_segsz);
  if (result != 0) {
    Refused(call, size);
  } else if (Recording recording; recording) {
    locked_a_segment.store(true);
    Write(recording, call, format::kLockOfSegment + id, size);
  }
  return result;
}

void RecordLockedMapping(Recording& recording, const void* start, size_t size) {
  static constinit Call call("mmap(MAP_LOCKED)", kLockedMemory);
  WriteRange(recording, call, PagesOf(start, size));
}

void RecordUnlock(Call& call, const void* start, size_t size) {
  const Pages pages = PagesOf(start, size);
  RecordHandleRelease(call, pages.start, pages.size);
}

void RecordUnlockOfEverything(Call& call) { RecordHandleRelease(call, format::kLockOfEverything); }

void RecordSegmentUnlock(int id) {
  static constinit Call call("shmctl(locked)", kLockedMemory);
  if (locked_a_segment.load()) RecordHandleRelease(call, format::kLockOfSegment + id);
}

void NoticeUnmapping(Recording& recording, const void* start, size_t size) {
  static constinit Call call("munmap(locked)", kLockedMemory);
  const Pages pages = PagesOf(start, size);
  if (pages.start < highest_lock.load(std::memory_order_relaxed) &&
      pages.start + pages.size > lowest_lock.load(std::memory_order_relaxed)) {
    recording.Write(format::Release{recording.Id(call), {pages.start}, pages.size});
  }
}

}  // namespace gputrace::interpose
