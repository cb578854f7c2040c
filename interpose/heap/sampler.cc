#include "interpose/heap/sampler.h"

#include <link.h>

#include <algorithm>
#include <array>

#include "interpose/facts/process.h"
#include "interpose/heap/distance.h"
#include "interpose/loader/link_maps.h"
#include "interpose/loader/modules.h"
#include "interpose/process/sandbox.h"
#include "interpose/run/environment.h"
#include "interpose/run/trouble.h"
#include "interpose/stack/capture.h"
#include "interpose/system/intern_table.h"
#include "trace_format/heap_weight.h"
#include "trace_format/names.h"
#include "trace_format/sizes.h"

namespace gputrace::interpose {
namespace {

constexpr std::string_view kHeapVariable = "GPUTRACE_HEAP";
// A sample costs about as much as a hundred mallocs, and 100 MiB is estimated to within 5%.
constexpr uint64_t kDefaultInterval = 256 << 10;
constexpr uint64_t kNever = UINT64_MAX;
// Levels come more rarely as the image ages: some thousands in a month.
constexpr uint64_t kLeastLevelPeriod = 50 * kMillisecond;
constexpr uint64_t kLevelsPerAge = 256;

enum class Stage { kCold, kIdle, kSampling };

// The next three are set before `stage` leaves kCold.
std::atomic<Stage> stage;
constinit format::HeapSampler settings;
const Module* loader;
uint64_t seed;  // 0 if each run is to draw its own.

std::atomic<uint64_t> threads_seeded;
std::atomic<uint32_t> described_in;  // An image's generation.
std::atomic<uint64_t> described_at;
std::atomic<uint64_t> next_level_at;
std::atomic<uint64_t> dropped;

// The weight of the sampled blocks, in parts that spare threads each other's cache lines.
class Level {
 public:
  void Add(uint64_t weight) { parts_[thread_state.lane % parts_.size()].weight.fetch_add(weight); }
  void Subtract(uint64_t weight) { Add(0 - weight); }

  // The parts are read one by one, so a block that another thread frees meanwhile may count as
  // freed only.
  uint64_t Sum() const {
    uint64_t sum = 0;
    for (const Part& part : parts_) sum += part.weight.load();
    return static_cast<int64_t>(sum) < 0 ? 0 : sum;
  }

 private:
  struct alignas(64) Part {
    std::atomic<uint64_t> weight;
  };
  std::array<Part, 16> parts_;
};
constinit Level level;

void Describe(Recording& recording) {
  if (described_in.load(std::memory_order_relaxed) == image_generation) return;
  described_at.store(Now());
  next_level_at.store(0);
  if (recording.Write(settings)) described_in.store(image_generation);
}

void RecordLevelIfDue(Recording& recording) {
  const uint64_t now = thread_state.last_time;
  uint64_t due = next_level_at.load(std::memory_order_relaxed);
  if (now < due) return;
  const uint64_t age = now - std::min(now, described_at.load());
  const uint64_t next = now + std::max(kLeastLevelPeriod, age / kLevelsPerAge);
  if (next_level_at.compare_exchange_strong(due, next)) {
    recording.Write(format::HeapLevel{level.Sum(), dropped.load()});
  }
}

void RecordBlock(Call& call, uintptr_t address, size_t size) {
  Recording recording;
  if (!recording) return;
  Describe(recording);
  // Left by a free that no hook saw. Replay counts those, when it finds the address still held.
  if (const auto stale = sampled_blocks.Remove(address)) level.Subtract(*stale);
  const uint64_t weight = format::HeapWeight(size, settings.interval);
  if (!sampled_blocks.Add(address, weight)) {
    if (dropped.fetch_add(1) == 0) next_level_at.store(0);
    thread_state.last_time = std::max(thread_state.last_time, Now());
  } else if (recording.WriteNext(format::Acquire{.call = recording.Id(call),
                                                 .stack = StackOf(recording),
                                                 .key = {address},
                                                 .traits = settings.interval,
                                                 .size = size})) {
    level.Add(weight);
  } else {
    sampled_blocks.Remove(address);
  }
  RecordLevelIfDue(recording);
}

uint64_t Draw(ThreadSampler& thread) {
  if (thread.random == 0 || thread.generation != image_generation) {
    thread.random = seed != 0
                        ? Mix(seed, threads_seeded.fetch_add(1) + 1)
                        : Mix(Mix(Now(), Sys(SYS_gettid)), reinterpret_cast<uintptr_t>(&thread));
    thread.generation = image_generation;
  }
  if (settings.interval != 1) return DrawDistance(thread.random, settings.interval);
  ++thread.random;
  return 0;
}

// The loader allocates while its lists or a thread's TLS are half rebuilt, and a stack needs both.
bool IsLoader(const void* code) {
  const auto address = reinterpret_cast<uintptr_t>(code);
  return loader != nullptr && address >= loader->start && address < loader->end;
}

}  // namespace

constinit thread_local ThreadSampler thread_sampler;
constinit SampledSet sampled_blocks;

uint64_t HeapIntervalSetting() {
  const std::string_view value = Setting(kHeapVariable);
  if (value.empty() || value == "on") return kDefaultInterval;
  if (format::MeansOff(value)) return 0;
  if (value == "all") return 1;
  const auto size = format::ParseSize(value);
  if (size && *size <= format::kMaxHeapInterval) return *size;
  Complain({kHeapVariable, "=", value,
            " is not a size up to 1G, `all` or `off`, so the heap is sampled every 256K"});
  return kDefaultInterval;
}

void StartSampling(const format::HeapSampler& sampler, bool frees_seen) {
  settings = sampler;
  for (const char letter : Setting("GPUTRACE_HEAP_SEED")) seed = Mix(seed, letter) | 1;
  loader = FindModule(_r_debug.r_ldbase);
  if (Recording recording; recording) Describe(recording);
  stage.store(sampler.interval != 0 && frees_seen ? Stage::kSampling : Stage::kIdle);
}

void Sample(Call& call, const void* block, size_t size, const void* caller) {
  ThreadSampler& thread = thread_sampler;
  if (const Stage now = stage.load(std::memory_order_acquire); now != Stage::kSampling) {
    if (now == Stage::kIdle) thread.distance = kNever;
    return;
  }
  if (Sandboxed()) return;
  if (!thread.drawn) {
    thread.drawn = true;
    thread.distance = Draw(thread);
    if (!ReachesSample(size, thread.Progress())) return;
  }
  thread.distance = kNever;  // Asking Python for this thread's state can allocate its TLS.
  if (!IsLoader(caller)) RecordBlock(call, reinterpret_cast<uintptr_t>(block), size);
  thread.distance = Draw(thread);
}

std::optional<uint64_t> ReleaseSample(Call& call, const void* block) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  const std::optional<uint64_t> weight = sampled_blocks.Remove(address);
  if (!weight) return weight;
  Recording recording(Recording::kAlsoRecord);  // A vfork child's heap is its parent's.
  if (recording) {
    if (!Unloading::InProgress()) NoticeTeardown(recording);  // It may be Python that has gone.
    recording.WriteNext(format::Release{recording.Id(call), {address}});
  }
  level.Subtract(*weight);
  if (recording) RecordLevelIfDue(recording);
  return weight;
}

void KeepSample(const void* block, uint64_t weight) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  Recording recording;
  if (!recording || !sampled_blocks.Add(address, weight)) return;
  recording.Write(format::HeapKept{address});
  level.Add(weight);
}

}  // namespace gputrace::interpose
