// The records of a checkpoint. One of version 2 lists its files, and has the replayer's state. One
// of version 1 has the records that still mattered, and all the rest of these in place of those
// that were dropped. An `age` is nanoseconds before the record's own time.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// In the `traits` of a mapping: its `name` is that of the mapped file, whose fd may be dropped.
inline constexpr uint64_t kMappingNamed = 128;

// The checkpoint's own records.

enum class Remainder : uint8_t {
  kOnDisk,   // The file goes on from `resume`.
  kNone,     // All of it is folded.
  kDropped,  // It is only in the totals of FoldedWorkers.
};

// One file that the checkpoint stands for. `open` is pairs of varints: the offset of a segment
// before `resume` that may hold more, and how many bytes of its records are folded.
struct FoldedFile {
  Blob header;
  Remainder remainder = Remainder::kOnDisk;
  uint64_t offset = 0;  // Of its kept segments, from the checkpoint's `end`.
  uint64_t size = 0;
  uint64_t resume = 0;
  Blob open;
  uint64_t damaged_bytes = 0;
  uint64_t torn_bytes = 0;
  GPUTRACE_RECORD(90, "folded-file",
                  F(header) F(remainder) F(offset) F(size) F(resume) F(open) F(damaged_bytes)
                      F(torn_bytes))
};

// A piece of the replayer's state. The pieces follow each other in order.
struct FoldedState {
  Blob piece;
  GPUTRACE_RECORD(124, "folded-state", F(piece))
};

// From here on, only in version 1.

struct FoldedWorkers {
  uint64_t processes = 0;
  uint64_t failed = 0;
  GPUTRACE_RECORD(91, "folded-workers", F(processes) F(failed))
};

struct FoldedWorkerCalls {
  std::string_view function;
  std::string_view resource;
  uint64_t calls = 0;
  uint64_t failures = 0;
  GPUTRACE_RECORD(92, "folded-worker-calls", F(function) F(resource) F(calls) F(failures))
};

struct FoldedWorkerTotals {
  std::string_view resource;
  uint64_t acquired = 0;
  uint64_t released = 0;
  GPUTRACE_RECORD(93, "folded-worker-totals", F(resource) F(acquired) F(released))
};

struct FoldedStore {
  uint64_t device = 0;
  uint64_t created = 0;
  uint64_t peak = 0;
  uint64_t peak_bytes = 0;
  GPUTRACE_RECORD(94, "folded-store", F(device) F(created) F(peak) F(peak_bytes))
};

// A cgroup's series of what the job held. Without one, its last reading was the peak of that.
struct FoldedScope {
  std::string_view path;
  Blob series;
  GPUTRACE_RECORD(106, "folded-scope", F(path) F(series))
};

// The summary of a process, which follows its kept records and begins with this.

struct FoldedProcess {
  uint64_t ending_age = 0;  // Of its end, or of the last sign that it was running.
  uint64_t sent_segments = 0;
  uint64_t untraced_fds = 0;
  std::string_view untraced_example;
  uint64_t shm_device = 0;
  Blob heap;  // Series: how much of the heap is in use, and how much it has copied on write.
  Blob copied;
  Blob turnover;  // A series too.
  GPUTRACE_RECORD(95, "folded-process",
                  F(ending_age) F(sent_segments) F(untraced_fds) F(untraced_example) F(shm_device)
                      F(heap) F(copied) F(turnover))
};

struct FoldedCalls {
  uint64_t call = 0;
  uint64_t releases = 0;
  uint64_t others = 0;
  uint64_t failures = 0;
  GPUTRACE_RECORD(96, "folded-calls", F(call) F(releases) F(others) F(failures))
};

struct FoldedAccount {
  std::string_view resource;
  uint64_t acquired = 0;
  uint64_t released = 0;
  uint64_t inherited = 0;
  uint64_t peak = 0;
  uint64_t peak_bytes = 0;
  uint64_t by_bytes = 0;
  // Only as a process ends is `live` given, here and for its sites. Who is charged with a segment
  // then depends on what others held, which may be dropped.
  uint64_t closed = 0;
  uint64_t live = 0;
  uint64_t live_bytes = 0;
  GPUTRACE_RECORD(97, "folded-account",
                  F(resource) F(acquired) F(released) F(inherited) F(peak) F(peak_bytes) F(by_bytes)
                      F(closed) F(live) F(live_bytes))
};

struct FoldedSite {
  std::string_view resource;
  uint64_t stack = 0;
  uint64_t backward = 0;  // The stack that an autograd thread was taken to be working for.
  std::string_view what;
  std::string_view example;
  uint64_t age = 0;
  uint64_t released = 0;
  uint64_t at_peak = 0;
  uint64_t at_peak_bytes = 0;
  Blob growth;  // High-water marks. Empty where the last three fields are given.
  uint64_t live = 0;
  uint64_t live_bytes = 0;
  uint64_t peak = 0;
  uint64_t peak_bytes = 0;
  Blob course;
  GPUTRACE_RECORD(98, "folded-site",
                  F(resource) F(stack) F(backward) F(what) F(example) F(age) F(released) F(at_peak)
                      F(at_peak_bytes) F(growth) F(live) F(live_bytes) F(peak) F(peak_bytes)
                          F(course))
};

struct FoldedCardUse {
  uint64_t device = 0;
  uint64_t imported = 0;
  uint64_t peak_bytes = 0;
  uint64_t has_context = 0;
  uint64_t stack = 0;
  uint64_t backward = 0;
  GPUTRACE_RECORD(99, "folded-card-use",
                  F(device) F(imported) F(peak_bytes) F(has_context) F(stack) F(backward))
};

// What one stack has allocated on the heap.
struct FoldedHeap {
  uint64_t stack = 0;
  uint64_t samples = 0;
  uint64_t allocated = 0;
  uint64_t blocks = 0;
  uint64_t variance = 0;  // The bits of a double.
  uint64_t overwritten = 0;
  Blob series;
  GPUTRACE_RECORD(105, "folded-heap",
                  F(stack) F(samples) F(allocated) F(blocks) F(variance) F(overwritten) F(series))
};

// What one site held of host memory at the monitor's samples, as two series.
struct FoldedSource {
  std::string_view resource;
  uint64_t stack = 0;
  uint64_t backward = 0;
  std::string_view what;
  std::string_view example;
  Blob count;
  Blob bytes;
  GPUTRACE_RECORD(107, "folded-source",
                  F(resource) F(stack) F(backward) F(what) F(example) F(count) F(bytes))
};

enum class HistoryPart : uint8_t { kTotal, kInherited, kSite };

// What an account held over time. Its total comes first, and then its largest parts.
struct FoldedHistory {
  std::string_view resource;
  HistoryPart part = HistoryPart::kTotal;
  Blob track;
  uint64_t stack = 0;
  uint64_t backward = 0;
  std::string_view what;
  GPUTRACE_RECORD(109, "folded-history", F(resource) F(part) F(track) F(stack) F(backward) F(what))
};

// The calls from one stack that destroyed a handle which was not there to destroy.
struct FoldedMisuse {
  uint64_t kind = 0;
  std::string_view function;
  std::string_view resource;
  uint64_t stack = 0;
  uint64_t handle = 0;
  uint64_t age = 0;
  uint64_t last_age = 0;
  uint64_t repeats = 0;
  std::string_view what;
  uint64_t creator = 0;  // A stack.
  uint64_t destroyed_age = 0;
  GPUTRACE_RECORD(108, "folded-misuse",
                  F(kind) F(function) F(resource) F(stack) F(handle) F(age) F(last_age) F(repeats)
                      F(what) F(creator) F(destroyed_age))
};

enum class Sighting : uint8_t { kOnce, kConfirmed, kAtFailure };

// An fd that the monitor saw and the hooks did not: now, or at the last Refuse.
struct FoldedUntraced {
  Sighting sighting = Sighting::kOnce;
  uint64_t fd = 0;
  uint64_t age = 0;
  std::string_view name;
  GPUTRACE_RECORD(100, "folded-untraced", F(sighting) F(fd) F(age) F(name))
};

// What the next kept record would have found, had nothing been dropped.

inline constexpr uint64_t kFailureRecovered = 1;
inline constexpr uint64_t kFailureCallWorked = 2;
inline constexpr uint64_t kFailureDriverRefused = 4;
inline constexpr uint64_t kFailureSuperseded = 8;
inline constexpr uint64_t kFailureSceneKnown = 16;  // An earlier Refuse has described its scene.
inline constexpr uint64_t kFailureCacheKept = 32;

// The next Refuse began a run of `repeats`, which `lasted` so many nanoseconds.
struct FoldedFailure {
  uint64_t repeats = 0;
  uint64_t lasted = 0;
  uint64_t earlier_runs = 0;
  uint64_t episode = 0;
  uint64_t outcome = 0;
  // The rounds of work since its last refusal, and how long after that the latest began.
  uint64_t same_rounds = 0;
  uint64_t same_span = 0;
  uint64_t any_rounds = 0;
  uint64_t any_span = 0;
  GPUTRACE_RECORD(101, "folded-failure",
                  F(repeats) F(lasted) F(earlier_runs) F(episode) F(outcome) F(same_rounds)
                      F(same_span) F(any_rounds) F(any_span))
};

// How many fds have been closed so far: of one site, or without `what` in the whole process.
struct FoldedTraffic {
  uint64_t released = 0;
  uint64_t stack = 0;
  std::string_view what;
  GPUTRACE_RECORD(102, "folded-traffic", F(released) F(stack) F(what))
};

// The backward() that autograd threads are now working for.
struct FoldedBackward {
  uint64_t stack = 0;
  GPUTRACE_RECORD(103, "folded-backward", F(stack))
};

// The sizes of all the job's segments, once the next Shm has sized one.
struct FoldedPromise {
  uint64_t job_size = 0;
  GPUTRACE_RECORD(104, "folded-promise", F(job_size))
};

#undef F

using FoldedRecords =
    std::tuple<FoldedFile, FoldedWorkers, FoldedWorkerCalls, FoldedWorkerTotals, FoldedStore,
               FoldedProcess, FoldedCalls, FoldedAccount, FoldedSite, FoldedCardUse, FoldedUntraced,
               FoldedFailure, FoldedTraffic, FoldedBackward, FoldedPromise, FoldedHeap, FoldedScope,
               FoldedSource, FoldedMisuse, FoldedHistory, FoldedState>;

template <typename Record>
concept FoldedRecord = Record::kType >= 90 && Record::kType <= 109;

}  // namespace gputrace::format
