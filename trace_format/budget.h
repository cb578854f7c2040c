// How the processes of one place share its size budget, and how its monitor makes room in it. The
// budget is GPUTRACE_MAX_SIZE or a share of what the disk has free, whichever is less.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "trace_format/names.h"
#include "trace_format/sizes.h"

namespace gputrace::format {

inline constexpr const char* kMaxSizeVariable = "GPUTRACE_MAX_SIZE";
inline constexpr uint64_t kDefaultMaxSize = uint64_t{1} << 30;
// What a tmpfs holds counts against the job's memory, however large the tmpfs may be.
inline constexpr uint64_t kDefaultMaxSizeInMemory = 128 << 20;
inline constexpr uint64_t kLeastMaxSize = 1 << 20;
inline constexpr uint64_t kNoMaxSize = uint64_t{1} << 62;

// Nothing for a value that is no size, or too small to record in.
inline std::optional<uint64_t> ParseMaxSize(std::string_view value) {
  if (MeansOff(value)) return kNoMaxSize;
  const auto size = ParseSize(value);
  return size >= kLeastMaxSize ? std::optional(std::min(*size, kNoMaxSize)) : std::nullopt;
}

// A new checkpoint is written while the old one and all that it replaces are still there.
constexpr uint64_t LargestCheckpoint(uint64_t limit) { return limit / 4; }

struct Room {
  uint64_t bytes = 0;
  uint64_t files = 0;
};
inline constexpr Room kAllRoom = {kNoMaxSize, kNoMaxSize};

struct Disk {
  Room free = kAllRoom;
  bool in_memory = false;
};

inline constexpr uint64_t kDiskShare = 16;
// However much other traces take, so that a new run is never without one.
inline constexpr uint64_t kLeastDiskShare = 1024;

// `room` is what would be free without this trace. Alone it gets a sixteenth. Beside `others` it
// gets half of what they leave of an eighth, so that run after run does not fill the disk either.
constexpr uint64_t ShareOf(uint64_t room, uint64_t others) {
  const uint64_t for_all = (room + others) / (kDiskShare / 2);
  return std::max((for_all - std::min(for_all, others)) / 2, room / kLeastDiskShare);
}

constexpr uint64_t ShareOfFiles(uint64_t room, uint64_t others) {
  constexpr uint64_t kFewestFiles = 4;  // A shell, a launcher and their programs.
  return std::max(ShareOf(room, others), std::min(kFewestFiles, room / kDiskShare));
}

enum class Folding : uint32_t {
  kAbsent,
  kActive,
  kTooMuchHeld,  // What must be kept does not fit in a checkpoint.
  kCannotFree,   // The checkpoint cannot be written, or the file system cannot punch holes.
};

// Empty for a stop that has nothing to do with the budget.
constexpr std::string_view WhyOverBudget(Stop stop) {
  switch (stop) {
    case Stop::kNotFolded:
      return "the trace reached GPUTRACE_MAX_SIZE, and no monitor was there to fold it";
    case Stop::kOutranFolding:
      return "the job wrote faster than its trace could be folded within GPUTRACE_MAX_SIZE";
    case Stop::kTooMuchHeld:
      return "what the job holds no longer fits in GPUTRACE_MAX_SIZE";
    case Stop::kCannotFree:
      return "the trace reached GPUTRACE_MAX_SIZE, and folding could not free space there";
    case Stop::kLittleSpace:
      return "no space left for the trace, which keeps to a small share of what its disk has free";
    case Stop::kFewInodes:
      return "no space left for another file of the trace, which keeps to a small share of its "
             "disk's free inodes";
    default:
      return {};
  }
}

// Part of the control page.
struct SizeBudget {
  // Takes the setting, if there is a good one, or else the default unless another process had one.
  // Returns false for a bad one.
  bool Configure(std::string_view setting, const Disk& disk) {
    const auto given = ParseMaxSize(setting);
    uint64_t unset = 0;
    if (given) max_size.store(*given);
    max_size.compare_exchange_strong(unset,
                                     disk.in_memory ? kDefaultMaxSizeInMemory : kDefaultMaxSize);
    return given || setting.empty();
  }

  void NoteQuota(Room left) {
    quota_bytes.store(left.bytes + used.load() + 1);
    quota_files.store(left.files + files.load() + 1);
  }

  void NoteOthers(Room taken) {
    others_bytes.store(taken.bytes);
    others_files.store(taken.files);
  }

  // What would be free without this place's trace.
  Room RoomOn(const Disk& disk) const {
    return {std::min(disk.free.bytes + used.load(), quota_bytes.load() - 1),
            std::min(disk.free.files + files.load(), quota_files.load() - 1)};
  }

  // Sets the limit on files, and returns the size that the trace should keep to.
  uint64_t FitTo(const Disk& disk) {
    const Room room = RoomOn(disk);
    file_limit.store(ShareOfFiles(room.files, others_files.load()));
    if (disk.free.bytes == kNoMaxSize && room.bytes >= kNoMaxSize) return max_size.load();
    return std::min(max_size.load(), ShareOf(room.bytes, others_bytes.load()));
  }

  // The limit for a trace that should keep to `size`. A job may fill its disk for a moment, and is
  // then at its most interesting, so recording keeps a little of the room that it once had.
  uint64_t LimitFor(uint64_t size) const {
    return std::max(size, std::min(limit.load(), kLeastMaxSize));
  }

  // Counts `bytes` as used, unless that would pass `ceiling`.
  bool Take(uint64_t bytes, uint64_t ceiling) {
    uint64_t before = used.load();
    while (before + bytes <= ceiling) {
      if (used.compare_exchange_weak(before, before + bytes)) return true;
    }
    return false;
  }

  std::atomic<uint64_t> max_size;
  // What holds now. The monitor sets it from the disk, or else each writer does.
  std::atomic<uint64_t> limit;
  // Disk space. Writers add what they are about to take; the monitor corrects it by measuring.
  std::atomic<uint64_t> used;
  // The writer that takes `used` past this rings the monitor.
  std::atomic<uint64_t> ring_at;
  std::atomic<Folding> folding;
  // Set by the first process that found no room to start in. Only its file tells of that.
  std::atomic<uint32_t> turned_away;
  // The files of processes, which are counted as `used` is.
  std::atomic<uint64_t> files;
  std::atomic<uint64_t> file_limit;
  // One more than the room within the quota, and 0 until someone has looked.
  std::atomic<uint64_t> quota_bytes;
  std::atomic<uint64_t> quota_files;
  // What the traces beside this one took, and the `used` at which a writer measures them again.
  std::atomic<uint64_t> others_bytes;
  std::atomic<uint64_t> others_files;
  std::atomic<uint64_t> measure_at;
  // When the job's waits for a fold will have been earned, and when the latest of them ended.
  std::atomic<uint64_t> paid_off_at;
  std::atomic<uint64_t> waited_until;
};

}  // namespace gputrace::format
