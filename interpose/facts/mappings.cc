#include "interpose/facts/mappings.h"

#include <sys/mman.h>

#include "interpose/facts/locks.h"
#include "interpose/facts/process.h"
#include "interpose/facts/refusals.h"
#include "interpose/facts/segments.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

constexpr int kRemapKeepsOld = 4;  // MREMAP_DONTUNMAP

format::Key KeyOf(const void* start) { return {reinterpret_cast<uintptr_t>(start)}; }

bool Unmaps(const Remap& remap) {
  return remap.old_size != 0 && (remap.flags & kRemapKeepsOld) == 0;
}

}  // namespace

void* RecordMap(Call& call, void* result, size_t size, int protection, int flags, int fd) {
  if (result == MAP_FAILED) {
    // Huge pages come from a pool of their own, which programs probe.
    if (errno == ENOMEM && (flags & MAP_HUGETLB) == 0) RecordOutOfMemory(call, size);
    if (errno == EAGAIN || (errno == EPERM && (flags & MAP_LOCKED) != 0))
      RecordOutOfMemory(call, size, errno);  // It was to be locked.
    return result;
  }
  Recording recording;
  if (!recording) return result;
  format::Acquire record = {.call = recording.Id(call),
                            .stack = StackOf(recording),
                            .key = KeyOf(result),
                            .traits = protection & format::kMappingProtection,
                            .size = WholePages(size)};
  if ((flags & MAP_SHARED) != 0) record.traits |= format::kMappingShared;
  if ((flags & MAP_ANONYMOUS) != 0) {
    record.traits |= format::kMappingAnonymous;
  } else {
    const FileFacts file = FileFacts::OfFd(fd);
    if (file.is_segment()) RecordSegment(recording, call, format::ShmAction::kSeen, file);
    record.source = static_cast<uint64_t>(fd) + 1;
    record.device = file.segment_device();
    record.inode = file.segment_inode();
  }
  recording.Write(record);
  if ((flags & MAP_LOCKED) != 0) RecordLockedMapping(recording, result, size);
  return result;
}

void RecordUnmap(Call& call, const void* start, size_t size) {
  if (Recording recording; recording) {
    NoticeTeardown(recording);
    recording.Write(format::Release{recording.Id(call), KeyOf(start), WholePages(size)});
    NoticeUnmapping(recording, start, size);
  }
}

void RecordUnmapUndone(Call& call, const void* start, size_t size, bool at_limit) {
  const format::Refuse refusal = {.error = static_cast<uint64_t>(at_limit ? ENOMEM : EINVAL),
                                  .size = size,
                                  .key = KeyOf(start)};
  // The memory is still there, so the stack is safe to walk.
  if (Recording recording; recording && at_limit) {
    RecordExhaustion(recording, call, refusal);
  } else if (recording) {
    RecordRefusal(recording, call, refusal);
  }
}

void RecordOutOfMemory(Call& call, size_t size, int error) {
  if (Recording recording; recording) {
    RecordExhaustion(recording, call, {.error = static_cast<uint64_t>(error), .size = size});
  }
}

void BeginRemap(Call& call, const Remap& remap) {
  if (Unmaps(remap)) RecordUnmap(call, remap.old_start, remap.old_size);
}

void EndRemap(Call& call, const Remap& remap, void* result) {
  if (result == MAP_FAILED) {
    // Without MREMAP_MAYMOVE, ENOMEM only means that the neighbouring addresses are taken.
    const size_t growth = remap.size - std::min(remap.size, remap.old_size);
    return RecordUnmapUndone(call, Unmaps(remap) ? remap.old_start : nullptr, growth,
                             errno == ENOMEM && (remap.flags & MREMAP_MAYMOVE) != 0);
  }
  if (Recording recording; recording) {
    recording.Write(format::Acquire{.call = recording.Id(call),
                                    .stack = StackOf(recording),
                                    .key = KeyOf(result),
                                    .traits = format::kMappingMoved,
                                    .size = WholePages(remap.size),
                                    .source = KeyOf(remap.old_start).value + 1});
  }
}

}  // namespace gputrace::interpose
