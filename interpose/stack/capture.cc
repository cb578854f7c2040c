#include "interpose/stack/capture.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "interpose/loader/modules.h"
#include "interpose/stack/export_names.h"
#include "interpose/stack/libraries.h"
#include "interpose/stack/python_frames.h"
#include "interpose/stack/source_files.h"
#include "interpose/stack/stack_memo.h"
#include "interpose/stack/stack_memory.h"
#include "interpose/stack/unwinder.h"
#include "interpose/system/intern_table.h"

// The linker's marks for where this library begins and its code ends.
extern "C" [[gnu::visibility("hidden")]] const char kOwnStart[] asm("__ehdr_start");
extern "C" [[gnu::visibility("hidden")]] const char kOwnTextEnd[] asm("__etext");

namespace gputrace::interpose {
namespace {

// Stacks share their outer frames in runs of this many.
constexpr size_t kRunLength = 8;

enum Salt : uint64_t {
  kCodeSalt = 1,
  kPythonSalt,
  kNativeSalt,
  kStackSalt,
  kExportSalt,
  kSeenSalt
};

struct CodeCursor {
  uint64_t code = 0;  // Its hash.
  LineCursor cursor;
};

// Room to walk in, which goes with a lane.
struct Walk {
  std::array<uintptr_t, 256> native;
  size_t native_count;  // Of the last stack.
  UnwindTrail trail;
  std::array<PythonFrame, 512> python;
  std::array<uint64_t, 32> native_runs;  // Hashes, each of a run of frames and all outside it.
  std::array<uint64_t, 64> python_runs;
  std::array<CodeCursor, 64> cursors;
};

constinit std::array<Walk, Lane::kLanes> lane_walks = {};
InternTable<1 << 14> ids;
constinit StackMemo memo;

uint64_t Seed(Salt salt) { return Mix(Mix(salt, 0), image_generation); }

// `define` writes the record for a fresh id, and returns whether it could.
uint32_t Intern(uint64_t hash, auto define) {
  if (const uint64_t known = ids.Find(hash)) return known;
  const uint32_t id = last_stack_id.fetch_add(1, std::memory_order_relaxed) + 1;
  if (!define(id)) return 0;
  // Another thread has defined it meanwhile. To the memo, a change of id is a change of stack.
  if (const uint64_t known = ids.Find(hash)) return known;
  ids.Store(hash, id);
  return id;
}

uint64_t MixFrame(uint64_t hash, uintptr_t address) { return Mix(hash, address); }

uint64_t Position(const PythonFrame& frame) { return uint64_t{frame.offset} * 2 + frame.entry; }

uint64_t MixFrame(uint64_t hash, const PythonFrame& frame) {
  return Mix(Mix(hash, frame.identity),
             reinterpret_cast<uintptr_t>(frame.code) ^ (Position(frame) << 40));
}

char* PutFrame(Recording& recording, char* out, uintptr_t address) {
  const Module* module = FindKnownModule(address);
  if (module != nullptr && MayVanish(*module)) {
    const uint64_t hash = Mix(Mix(Seed(kExportSalt), UnloadEpoch()), address);
    if (ids.Find(hash) == 0) {
      RecordExportAt(recording, *module, address);
      ids.Store(hash, 1);
    }
  }
  out = format::PutVarint(out, module == nullptr ? 0 : ModuleId(recording, *module));
  return format::PutVarint(out, address - (module == nullptr ? 0 : module->bias));
}

char* PutFrame(Recording& recording, char* out, const PythonFrame& frame) {
  const uint64_t hash = MixFrame(Seed(kCodeSalt), {frame.code, frame.identity, 0, false});
  const uint32_t code = Intern(hash, [&](uint32_t id) {
    const PythonCode text = DescribeCode(frame.code, recording.scratch().bytes);
    if (text.function.empty()) return false;  // The interpreter has just begun to shut down.
    const SourceIdentity source = IdentityOfSource(text.file);
    return recording.WriteNext(
        format::Code{id, text.file, text.function, text.first_line, {}, source.stamp, source.sum});
  });
  auto& cursors = lane_walks[recording.lane_number()].cursors;
  CodeCursor& known = cursors[code % cursors.size()];
  // A signal handler that jumps out of here leaves it to no code.
  LineCursor cursor = std::exchange(known.code, 0) == hash ? known.cursor : LineCursor();
  const uint64_t line = LineOf(frame, cursor);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  known.cursor = cursor;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  known.code = hash;
  return format::PutVarint(format::PutVarint(out, code), line * 2 + frame.entry);
}

// The runs of one sort of frames, counted from the outermost.
template <typename Frame>
class Runs {
 public:
  // `frames` is innermost first. `room` is for a hash of each run with all that is outside it.
  Runs(uint64_t seed, std::span<const Frame> frames, std::span<uint64_t> room)
      : frames_(frames),
        hashes_(room.first((frames.size() + kRunLength - 1) / kRunLength)),
        hash_(seed) {
    for (size_t number = 0; number < hashes_.size(); ++number) {
      uint64_t own = 0;  // Apart from `hash_`, so that the processor overlaps the runs.
      for (const Frame& frame : Run(number)) own = MixFrame(own, frame);
      hashes_[number] = hash_ = Mix(hash_, own);
    }
    for (const uint64_t hash : hashes_.last(std::min(hashes_.size(), kUsuallyNew + 1)))
      ids.Prefetch(hash);
  }

  uint64_t hash() const { return hash_; }

  // Returns the innermost run's id.
  uint32_t Define(Recording& recording) const {
    size_t number = hashes_.size();
    uint32_t parent = 0;
    while (number > 0 && (parent = ids.Find(hashes_[number - 1])) == 0) --number;
    for (; number < hashes_.size(); ++number) {
      parent = Intern(hashes_[number], [&](uint32_t id) {
        std::array<char, kRunLength * 2 * format::kMaxVarintSize> packed;
        char* end = packed.data();
        const auto run = Run(number);
        for (size_t i = run.size(); i-- > 0;) end = PutFrame(recording, end, run[i]);
        return recording.WriteNext(
            format::Frames{id,
                           parent,
                           std::is_same_v<Frame, PythonFrame> ? format::Frames::kLines : 0,
                           {{packed.data(), end}}});
      });
      if (parent == 0) break;
    }
    return parent;
  }

 private:
  static constexpr size_t kUsuallyNew = 2;  // Runs of a new stack.

  std::span<const Frame> Run(size_t number) const {
    const auto within = frames_.first(frames_.size() - number * kRunLength);
    return within.last(std::min(within.size(), kRunLength));
  }

  std::span<const Frame> frames_;
  std::span<uint64_t> hashes_;
  uint64_t hash_;
};

static_assert(sizeof Walk::native / sizeof(uintptr_t) ==
              std::tuple_size_v<decltype(Walk::native_runs)> * kRunLength);
static_assert(sizeof Walk::python / sizeof(PythonFrame) ==
              std::tuple_size_v<decltype(Walk::python_runs)> * kRunLength);

bool IsOwnCode(uintptr_t address) {
  return address >= reinterpret_cast<uintptr_t>(kOwnStart) &&
         address < reinterpret_cast<uintptr_t>(kOwnTextEnd);
}

Runs<PythonFrame> PythonRuns(Walk& walk) {
  return {Seed(kPythonSalt), {walk.python.data(), WalkPython(walk.python)}, walk.python_runs};
}

// Under this, `ids` says that `stack` has those Python frames.
uint64_t Sighting(uint32_t stack, const Runs<PythonFrame>& runs) {
  return Mix(Mix(Seed(kSeenSalt), stack), runs.hash());
}

[[gnu::noinline]] bool HasPythonFramesOf(Recording& recording, uint32_t stack) {
  return ids.Find(Sighting(stack, PythonRuns(lane_walks[recording.lane_number()]))) != 0;
}

// `again` is for a stack that the memo has.
[[gnu::noinline]] uint32_t CaptureInFull(Recording& recording, uint32_t thread_start, bool again) {
  Walk& walk = lane_walks[recording.lane_number()];
  uintptr_t* const first = walk.native.data();
  ExpectFrames({first, walk.native_count});
  const std::span<const uintptr_t> native(
      first, std::remove_if(first, first + Unwind(walk.native, &walk.trail), IsOwnCode));
  walk.native_count = native.size();
  RecordNewLibraries(recording);  // Unwinding is what notices them.
  const Runs native_runs(Mix(Seed(kNativeSalt), UnloadEpoch()), native, walk.native_runs);
  Runs python_runs = PythonRuns(walk);

  const uint64_t native_hash = Mix(Mix(Seed(kStackSalt), thread_start), native_runs.hash());
  if (const uint64_t known = ids.Find(Mix(native_hash, python_runs.hash()))) {
    const uint64_t sighting = Sighting(known, python_runs);
    if (again && ids.Find(sighting) == 0) ids.Store(sighting, 1);
    return known;
  }
  if (NoticePython(recording, native)) python_runs = PythonRuns(walk);
  return Intern(Mix(native_hash, python_runs.hash()), [&](uint32_t id) {
    return recording.WriteNext(format::Stack{id, python_runs.Define(recording),
                                             native_runs.Define(recording), thread_start});
  });
}

[[gnu::hot]] [[gnu::noinline]] uint32_t CaptureStack(Recording& recording, uint32_t thread_start) {
  const void* const frame = __builtin_frame_address(0);
  const auto base = reinterpret_cast<uintptr_t>(frame);
  const uint64_t circumstances = uint64_t{image_generation} << 32 | thread_start;
  const uint64_t key = Mix(Mix(Mix(SketchPython(), base), circumstances), UnloadEpoch());
  const auto [entry, remembered] = memo.Find(key, StackMemory::OwnFrom(frame));
  const auto now = static_cast<uint32_t>(recording.tick() / kMillisecond);
  if (entry != nullptr && entry->Trusted(now)) [[likely]] {
    return remembered;
  }
  if (entry != nullptr && HasPythonFramesOf(recording, remembered)) {
    entry->Confirm(now);
    return remembered;
  }

  UnwindTrail& trail = lane_walks[recording.lane_number()].trail;
  trail.Begin(base);
  const uint32_t stack = CaptureInFull(recording, thread_start, entry != nullptr);
  if (entry != nullptr && stack == remembered) {
    entry->Confirm(now);
  } else if (stack != 0 && trail.whole()) {
    memo.Remember(key, StackMemory::OwnFrom(frame), trail.slots(), stack, now, entry);
  }
  return stack;
}

}  // namespace

[[gnu::hot]] uint64_t StackOf(Recording& recording) {
  if (recording.stack_ == 0) recording.stack_ = CaptureStack(recording, thread_state.started_by);
  return recording.stack_;
}

}  // namespace gputrace::interpose
