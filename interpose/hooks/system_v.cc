// System V shared memory.
#include <sys/mman.h>
#include <sys/shm.h>

#include "interpose/facts/locks.h"
#include "interpose/facts/mappings.h"
#include "interpose/facts/refusals.h"
#include "interpose/hooks/hook.h"
#include "interpose/process/sandbox.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

using format::kSystemVDevice;
using format::ShmAction;

std::string_view NameOf(Recording& recording, key_t key) {
  if (key == IPC_PRIVATE) return {};
  Path& name = recording.scratch().path.Clear() << "key 0x";
  return name.Number(static_cast<uint32_t>(key), 16, 8).view();
}

// Returns the segment's size.
uint64_t RecordSegment(Recording& recording, Call& call, ShmAction action, int id) {
  shmid_ds state = {};
  if (Sys(SYS_shmctl, id, IPC_STAT, &state) != 0) return 0;
  const uint64_t size = state.shm_segsz;
  recording.Write(format::Shm{recording.Id(call),
                              action == ShmAction::kUnlinked ? 0 : StackOf(recording),
                              action,
                              kSystemVDevice,
                              static_cast<uint64_t>(id) + 1,
                              size,
                              WholePages(size),
                              (state.shm_perm.mode & SHM_DEST) == 0,
                              {NameOf(recording, state.shm_perm.__key)}});
  return size;
}

void RecordRefusedGet(Recording& recording, Call& call, key_t key, size_t size, int error) {
  shminfo limits = {};
  shm_info use = {};
  Sys(SYS_shmctl, 0, IPC_INFO, &limits);
  Sys(SYS_shmctl, 0, SHM_INFO, &use);
  const bool full = error == ENOSPC || (error == EINVAL && size > limits.shmmax);
  if (!full && error != EEXIST && error != ENOENT) return;
  const uint64_t pages = std::min<uint64_t>(limits.shmall, UINT64_MAX / PageSize());
  const uint64_t used_ids = use.used_ids;
  recording.Write(format::ShmSpace{
      kSystemVDevice, pages * PageSize(),
      (pages - std::min<uint64_t>(pages, use.shm_tot)) * PageSize(), limits.shmmni,
      limits.shmmni - std::min<uint64_t>(limits.shmmni, used_ids), limits.shmmax, PageSize()});
  RecordRefusal(recording, call,
                {.error = static_cast<uint64_t>(error),
                 .size = size,
                 .name = {NameOf(recording, key)},
                 .device = kSystemVDevice});
}

}  // namespace

HOOK(kShm, int, shmget, (key_t key, size_t size, int flags)) {
  const bool creates = key == IPC_PRIVATE || ((flags & IPC_CREAT) != 0 && !Sandboxed() &&
                                              Sys(SYS_shmget, key, 0, 0) == -ENOENT);
  const int id = real_shmget(key, size, flags);
  const int error = errno;
  if (Recording recording; recording && id >= 0) {
    RecordSegment(recording, real_shmget, creates ? ShmAction::kCreated : ShmAction::kOpened, id);
  } else if (recording) {
    RecordRefusedGet(recording, real_shmget, key, size, error);
  }
  return id;
}

HOOK(kMapping, void*, shmat, (int id, const void* address, int flags)) {
  void* start = real_shmat(id, address, flags);
  if (start == MAP_FAILED) {
    if (errno == ENOMEM) RecordOutOfMemory(real_shmat, 0);
  } else if (Recording recording; recording) {
    const uint64_t size = RecordSegment(recording, real_shmat, ShmAction::kSeen, id);
    recording.Write(format::Acquire{.call = recording.Id(real_shmat),
                                    .stack = StackOf(recording),
                                    .key = {reinterpret_cast<uintptr_t>(start)},
                                    .traits = PROT_READ | format::kMappingShared,
                                    .size = WholePages(size),
                                    .device = kSystemVDevice,
                                    .inode = static_cast<uint64_t>(id) + 1});
  }
  return start;
}

HOOK(kMapping, int, shmdt, (const void* start)) {
  return TraceDetach(real_shmdt, start, [&] { return real_shmdt(start); });
}

HOOK(kShm, int, shmctl, (int id, int command, shmid_ds* state)) {
  if (command == SHM_LOCK) return RecordSegmentLock(real_shmctl(id, command, state), id);
  if (command == SHM_UNLOCK || command == IPC_RMID) RecordSegmentUnlock(id);
  if (command != IPC_RMID) return real_shmctl(id, command, state);
  if (Recording recording; recording) {
    RecordSegment(recording, real_shmctl, ShmAction::kUnlinked, id);
  }
  const int result = real_shmctl(id, command, state);
  if (Recording recording; recording && result != 0) {
    RecordSegment(recording, real_shmctl, ShmAction::kLinked, id);
  }
  return result;
}

}  // namespace gputrace::interpose
