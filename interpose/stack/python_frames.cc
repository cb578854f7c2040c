// Only a thread itself links and unlinks its frames, and they keep their code alive, so its own
// walk needs no GIL. Two things can still go wrong: finalisation (see WalkPython), and a signal
// that lands while the evaluator is relinking the innermost frames (see WalkEvaluatorFrames).
#include "interpose/stack/python_frames.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "interpose/stack/python_identity.h"
#include "interpose/stack/python_interpreter.h"
#include "interpose/stack/python_objects.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

constexpr uintptr_t kCodeUnit = 2;
constexpr size_t kSmallestChunk = 16 << 10;  // Of the memory that CPython stacks frames in.
constexpr size_t kFrameHeaderSize = 80;      // Covers the fields we read, in every version.
// More than the native frames between two evaluator calls usually take. Beyond it we ask the
// kernel.
constexpr size_t kNearbyStack = 256 << 10;

// Enough for the 512 frames that a stack keeps, each with its hidden ones.
constexpr size_t kMostLinksSketched = 4 * (512 + 2);

// All that a walk needs of a PyThreadState.
struct ThreadSnapshot {
  uintptr_t frame = 0;
  uintptr_t chunk = 0;
  uintptr_t chunk_top = 0;
  uintptr_t exception_state = 0;
};

ThreadSnapshot ReadThread(const PythonThreadLayout& layout, uintptr_t thread) {
  if (layout.chunk == kNoField) return {.frame = ReadField(thread, layout.frame)};
  return {.frame = ReadField(thread, layout.frame),
          .chunk = ReadField(thread, layout.chunk),
          .chunk_top = ReadField(thread, layout.chunk_top),
          .exception_state = ReadField(thread, layout.exception_state)};
}

bool LooksLikePointer(uintptr_t value) {
  return value >= 16 * kLeastPageSize && value >> kAddressBits == 0 && value % alignof(void*) == 0;
}

bool IsCode(const PythonInterpreter& python, uintptr_t object) {
  return LooksLikePointer(object) &&
         ReadField(object, python.layout.object.type) == python.code_type;
}

// Up to 3.10: every frame is an object, complete before it is linked, with an evaluator call of its
// own.
size_t WalkFrameObjects(const PythonInterpreter& python, ThreadSnapshot thread,
                        std::span<PythonFrame> frames) {
  const PythonLayout& layout = python.layout;
  size_t count = 0;
  for (uintptr_t frame = thread.frame; count < frames.size() && LooksLikePointer(frame);
       frame = ReadField(frame, layout.frame.previous)) {
    const uintptr_t code = ReadField(frame, layout.frame.code);
    if (!IsCode(python, code)) break;
    const auto index = ReadField<int32_t>(frame, layout.frame.instruction);  // -1 before the first.
    frames[count++] = {
        .code = reinterpret_cast<const void*>(code),
        .offset = index < 0 ? 0 : static_cast<uint32_t>(index) * layout.frame.index_unit,
        .entry = true};
  }
  return count;
}

// Whether the thread's own bookkeeping vouches for `frame`. Ask from the innermost frame outwards:
// each generator that it recognises leads to the next.
bool IsLiveFrame(ThreadSnapshot& thread, uintptr_t frame) {
  if (frame == thread.exception_state + kExceptionStateToFrame) {
    thread.exception_state = ReadField(thread.exception_state, kExceptionStatePrevious);
    return true;
  }
  return frame - thread.chunk <= kSmallestChunk - kFrameHeaderSize && frame < thread.chunk_top;
}

// glibc keeps a thread's descriptor at the upper end of its stack, or for the main thread below it.
bool OnNearbyStack(uintptr_t address) {
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto descriptor = static_cast<uintptr_t>(pthread_self());
  return address - here < kNearbyStack && (descriptor < here || address < descriptor);
}

// The copy of the bytecode that `frame` runs, or 0.
uintptr_t Bytecode(const PythonLayout& layout, uintptr_t frame, uintptr_t code) {
  const uintptr_t index = layout.code.thread_bytecodes == kNoField
                              ? 0
                              : ReadField<uint32_t>(frame, layout.frame.thread_bytecode_index);
  if (index == 0) return code + layout.code.bytecode;
  // Another thread may replace the array with a larger one, and free it without waiting for us.
  for (;;) {
    const uintptr_t copies = ReadField(code, layout.code.thread_bytecodes);
    if (!LooksLikePointer(copies)) return 0;
    const uintptr_t copy = index < ReadField(copies, 0)
                               ? ReadField(copies, kThreadBytecodesEntries + index * sizeof(void*))
                               : 0;
    if (ReadField(code, layout.code.thread_bytecodes) == copies) return copy;
  }
}

// Since 3.11. In a signal handler the current frame may be unset or just unmapped, and its link to
// the caller stale. So pointers are checked until two frames have proved real: by their place where
// that suffices, as it nearly always does, and else by the kernel.
//
// `on_entry()` is for the hidden frame of an evaluator call. `on_frame(frame, code, owner)` is for
// one with code, and says what it makes of it.
enum class Verdict { kReal, kHidden, kEnough };
constexpr size_t kProvingFrames = 2;

[[gnu::always_inline]] inline void FollowEvaluatorFrames(const PythonInterpreter& python,
                                                         ThreadSnapshot& thread, size_t most_links,
                                                         auto on_entry, auto on_frame) {
  const PythonLayout& layout = python.layout;
  uintptr_t frame = thread.frame;
  if (layout.thread.cframe_frame != kNoField) {
    if (!LooksLikePointer(frame)) return;
    frame = ReadField(frame, layout.thread.cframe_frame);
  }
  size_t real = 0;
  for (size_t link = 0; link < most_links && LooksLikePointer(frame);
       ++link, frame = ReadField(frame, layout.frame.previous)) {
    const bool doubtful = real < kProvingFrames && !IsLiveFrame(thread, frame);
    if (doubtful && !(link > 0 && OnNearbyStack(frame)) && !Readable(frame, kFrameHeaderSize)) {
      return;
    }
    const auto owner = ReadField<uint8_t>(frame, layout.frame.owner);
    if (owner >= kFrameOwnedByEvaluator) {
      if (owner == kFrameOwnedByEvaluator) on_entry();
      continue;
    }
    const uintptr_t code = ReadField(frame, layout.frame.code) & ~kReferenceTags;
    if (doubtful && !Readable(code, layout.code.basic_size)) return;
    if (!IsCode(python, code)) return;
    const Verdict verdict = on_frame(frame, code, owner);
    if (verdict == Verdict::kEnough) return;
    if (verdict == Verdict::kReal) ++real;
  }
}

// Like CPython, hide a frame that is still being set up. The helper frame around an inlined
// __init__ always counts as one.
[[gnu::always_inline]] inline std::optional<intptr_t> ShownOffset(const PythonLayout& layout,
                                                                  uintptr_t frame, uintptr_t code,
                                                                  uint8_t owner) {
  const auto offset = static_cast<intptr_t>(ReadField(frame, layout.frame.instruction) -
                                            Bytecode(layout, frame, code));
  const intptr_t first = ReadField<int32_t>(code, layout.code.first_traceable) * kCodeUnit;
  return offset < first && owner != kFrameOwnedByGenerator ? std::nullopt : std::optional(offset);
}

size_t WalkEvaluatorFrames(const PythonInterpreter& python, ThreadSnapshot thread,
                           std::span<PythonFrame> frames) {
  const PythonLayout& layout = python.layout;
  size_t count = 0;
  const auto on_entry = [&] {
    if (count > 0) frames[count - 1].entry = true;
  };
  // A real frame comes with at most two hidden ones; the bound ends a cycle of stale links.
  FollowEvaluatorFrames(
      python, thread, 4 * (frames.size() + 2), on_entry,
      [&](uintptr_t frame, uintptr_t code, uint8_t owner) {
        if (count == frames.size()) return Verdict::kEnough;
        const auto offset = ShownOffset(layout, frame, code, owner);
        if (!offset) return Verdict::kHidden;
        const bool inside =
            static_cast<uintptr_t>(*offset) < ReadField(code, layout.object.size) * kCodeUnit;
        frames[count++] = {.code = reinterpret_cast<const void*>(code),
                           .offset = inside ? static_cast<uint32_t>(*offset) : 0,
                           .entry = layout.frame.is_entry != kNoField &&
                                    ReadField<uint8_t>(frame, layout.frame.is_entry) != 0};
        return Verdict::kReal;
      });
  return count;
}

void Identify(const PythonLayout& layout, std::span<PythonFrame> frames) {
  const auto code_of = [](const PythonFrame& frame) {
    return reinterpret_cast<uintptr_t>(frame.code);
  };
  for (const PythonFrame& frame : frames) CodeFingerprint::Prefetch(layout, code_of(frame));
  for (PythonFrame& frame : frames) frame.identity = CodeFingerprint::Of(layout, code_of(frame));
}

// Hashes frames with a few loads each. It reads no text, and hides no frame.
template <bool kFrameObjects>
class Sketch {
 public:
  explicit Sketch(const PythonInterpreter& python)
      : at_(python.layout.frame),
        code_(python.layout.code),
        stamp_(code_.serial != kNoField ? code_.serial : code_.first_line) {}

  void AddEntry() { hash_ = ~hash_; }

  void Add(uintptr_t frame, uintptr_t code) {
    const uint64_t position = kFrameObjects ? code + Read<uint32_t>(frame, at_.instruction)
                                            : Read(frame, at_.instruction);
    const uint64_t stamp = uint64_t{Read<uint32_t>(code, stamp_)} << 40;
    hash_ = (std::rotl(hash_, 29) + (position ^ stamp)) * kSpread + Read(code, code_.line_table);
  }

  // The links from a frame that has proved real are sound.
  [[gnu::hot]] [[gnu::noinline]] void AddFrom(uintptr_t frame) {
    Sketch own = *this;  // In registers.
    for (size_t links = kMostLinksSketched; links > 0 && frame != 0;
         --links, frame = Read(frame, own.at_.previous)) {
      if (!kFrameObjects && Read<uint8_t>(frame, own.at_.owner) >= kFrameOwnedByEvaluator)
          [[unlikely]] {
        own.AddEntry();
        continue;
      }
      const uintptr_t code = Read(frame, own.at_.code) & ~kReferenceTags;
      if (code < kLeastPageSize) break;
      own.Add(frame, code);
    }
    hash_ = own.hash_;
  }

  uint64_t hash() const { return hash_; }

 private:
  static constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;

  // No other thread writes these fields, and the compiler does better without `volatile`.
  template <typename T = uintptr_t>
  static T Read(uintptr_t object, size_t offset) {
    return *reinterpret_cast<const T*>(object + offset);
  }

  const PythonFrameLayout at_;
  const PythonCodeLayout code_;
  const size_t stamp_;
  uint64_t hash_ = 1;
};

uint64_t SketchEvaluatorFrames(const PythonInterpreter& python, ThreadSnapshot thread) {
  Sketch<false> sketch(python);
  size_t real = 0;
  uintptr_t sound = 0;
  FollowEvaluatorFrames(
      python, thread, kMostLinksSketched, [&] { sketch.AddEntry(); },
      [&](uintptr_t frame, uintptr_t code, uint8_t owner) {
        if (real == kProvingFrames) {
          sound = frame;
          return Verdict::kEnough;
        }
        sketch.Add(frame, code);
        if (!ShownOffset(python.layout, frame, code, owner)) return Verdict::kHidden;
        ++real;
        return Verdict::kReal;
      });
  sketch.AddFrom(sound);
  return sketch.hash();
}

// Of the calling thread. False if it has no frames that can be read.
bool TakeSnapshot(const PythonInterpreter* python, ThreadSnapshot& snapshot) {
  if (python == nullptr) return false;
  const auto thread = reinterpret_cast<uintptr_t>(python->this_thread_state());
  if (thread == 0) return false;

  // Finalisation frees the states of daemon threads that still run, though not their frames. It
  // sets its flag first, so a snapshot is good if the flag is still clear afterwards.
  if (python->is_finalizing() != 0) return false;
  snapshot = ReadThread(python->layout.thread, thread);
  std::atomic_thread_fence(std::memory_order_acquire);
  return python->is_finalizing() == 0;
}

}  // namespace

size_t WalkPython(std::span<PythonFrame> frames) {
  const PythonInterpreter* python = SupportedPython();
  ThreadSnapshot snapshot;
  if (!TakeSnapshot(python, snapshot)) return 0;
  const size_t count = python->layout.frame.owner == kNoField
                           ? WalkFrameObjects(*python, snapshot, frames)
                           : WalkEvaluatorFrames(*python, snapshot, frames);
  Identify(python->layout, frames.first(count));
  return count;
}

[[gnu::hot]] [[gnu::flatten]] uint64_t SketchPython() {
  const PythonInterpreter* python = SupportedPython();
  ThreadSnapshot snapshot;
  if (!TakeSnapshot(python, snapshot)) return 0;
  if (python->layout.frame.owner != kNoField) return SketchEvaluatorFrames(*python, snapshot);
  Sketch<true> sketch(*python);
  sketch.AddFrom(snapshot.frame);
  return sketch.hash();
}

}  // namespace gputrace::interpose
