#include "interpose/facts/refusals.h"

#include <algorithm>

#include "interpose/facts/process.h"
#include "interpose/run/monitor_link.h"
#include "interpose/stack/capture.h"
#include "interpose/stack/libraries.h"
#include "interpose/stack/python_frames.h"
#include "interpose/system/own_fds.h"
#include "trace_format/gpu.h"

namespace gputrace::interpose {
namespace {

// A job that keeps failing and recovering spends this much on snapshots, and then 1% of its time.
constexpr uint64_t kFreeTime = kSecond;
constexpr uint64_t kTimeShare = 100;
// A failure's followers, such as those of printing its traceback, would show the same.
constexpr uint64_t kQuietTime = 200 * kMillisecond;

std::atomic<uint64_t> paid_until;
std::atomic<uint64_t> last_snapshot;
std::atomic<uint64_t> last_look;
std::atomic<uint64_t> last_error;
std::atomic<uint32_t> last_generation;
std::atomic<uint32_t> refused_generation;

bool SnapshotIsDue(uint64_t now, uint64_t error) {
  const bool follower = last_generation.load() == image_generation && last_error.load() == error &&
                        now < last_snapshot.load() + kQuietTime;
  if (follower || paid_until.load() > now + kFreeTime * kTimeShare) return false;
  last_generation.store(image_generation);
  last_error.store(error);
  last_snapshot.store(now);
  return true;
}

// Counting mappings takes tens of milliseconds at their limit, so it is done only when needed.
format::Usage ReadUsage(std::span<char> buffer, bool of_memory) {
  format::Usage usage;
  const auto read = [&](const char* path) { return File(path, O_RDONLY).Read(buffer); };
  if (!of_memory) {
    ForEachListedFd(File("/proc/self/fd", O_RDONLY), buffer, [&](int) { ++usage.fds; });
    const std::string_view files = read("/proc/sys/fs/file-nr");
    usage.system_files = NumberIn(files, 0);
    usage.max_system_files = NumberIn(files, 2);
    return usage;
  }
  const std::string_view pages = read("/proc/self/statm");
  usage.address_space = NumberIn(pages, 0) * PageSize();
  usage.data = NumberIn(pages, 5) * PageSize();
  usage.max_mappings = NumberIn(read("/proc/sys/vm/max_map_count"));
  const std::string_view status = read("/proc/self/status");
  if (const size_t at = status.find("\nVmLck:"); at != std::string_view::npos)
    usage.locked = NumberIn({status.data() + at, status.size() - at}) << 10;
  const File maps("/proc/self/maps", O_RDONLY);
  for (auto text = maps.Read(buffer); !text.empty(); text = maps.Read(buffer)) {
    usage.mappings += std::ranges::count(text, '\n');
  }
  return usage;
}

void TakeSnapshot(Recording& recording, const format::Refuse& refusal, uint64_t start) {
  if (refusal.device == 0 && (IsExhaustion(static_cast<int>(refusal.error)) ||
                              refusal.error == EAGAIN || refusal.error == EPERM)) {
    format::Usage usage;
    auto read = [&] {
      usage =
          ReadUsage(recording.scratch().bytes, refusal.error != EMFILE && refusal.error != ENFILE);
    };
    if (WithOwnFds(read)) recording.Write(usage);
  }
  AwaitSnapshot();
  const uint64_t end = Now();
  last_snapshot.store(end);
  paid_until.store(std::max(paid_until.load(), start) + (end - start) * kTimeShare);
}

}  // namespace

void RecordRefusal(Recording& recording, Call& call, format::Refuse refusal) {
  refusal.call = recording.Id(call);
  refusal.stack = StackOf(recording);
  recording.Write(refusal);
  call.refused.store(true, std::memory_order_relaxed);
}

void RecordExhaustion(Recording& recording, Call& call, const format::Refuse& refusal) {
  const uint64_t start = Now();
  const bool due = SnapshotIsDue(start, refusal.error);
  if (due) RecordLimits(recording);  // Someone else may have changed them, with prlimit.
  RecordRefusal(recording, call, refusal);
  if (due) TakeSnapshot(recording, refusal, start);
  const bool first = refused_generation.exchange(image_generation) != image_generation;
  // PyTorch answers the driver's refusal by emptying its cache, and has its own if that fails.
  const bool by_driver = call.resource() != format::kTensor &&
                         call.resource() != format::kPinnedMemory &&
                         refusal.error == format::kCudaOutOfMemory;
  if (by_driver || !HasPython() || PythonFinalizing()) return;
  if (!first && start < last_look.load() + kQuietTime) return;
  last_look.store(start);
  AwaitLook(format::LookRequest::kRefused, start);
  last_look.store(Now());
  if (due) last_snapshot.store(Now());
}

bool WasRefused() { return refused_generation.load() == image_generation; }

void RecordRecovery(Call& call) {
  if (Recording recording; recording && call.refused.exchange(false)) {
    recording.Write(format::Recover{recording.Id(call)});
  }
}

}  // namespace gputrace::interpose
