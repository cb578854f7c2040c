#include "tools/diagnose/host/host_split.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/less.h"
#include "tools/ledger/place_scopes.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using Sort = MemoryHistory::Sort;

// CPython fills an arena before it maps the next. What it maps that is larger is a reserve.
constexpr uint64_t kLargestPythonArena = 1 << 20;
// glibc maps a block of this size by itself, whatever its threshold has risen to.
constexpr uint64_t kAlwaysMapped = 32 << 20;
// malloc adds a header to each block and rounds it up, which shows only in tiny ones.
constexpr uint64_t kBlockOverhead = 16;
constexpr uint64_t kLargestTinyBlock = 1024;
// A reference count that is written in a larger block copies little of it.
constexpr uint64_t kLargestSmallObject = 16 << 10;
// Mappings that far exceed the growth are mostly untouched, and may be wholly so.
constexpr uint64_t kLeastTouchedShare = 4;
// The heap's estimate is rarely off by more standard deviations.
constexpr uint64_t kDeviations = 3;
// A sample and the records around it are not of the same instant.
constexpr Time kSkew = 20 * kMillisecond;
// Smaller parts are as likely the error of the larger ones.
constexpr uint64_t kLeastPartShare = 20;
constexpr uint64_t kLeastGrowth = 1 << 20;

uint64_t FirstValue(const Series& series) { return series.empty() ? 0 : series.points()[0].low; }

uint64_t BlockSize(const HeapSource& source) {
  return std::max<uint64_t>(source.allocated / std::max<uint64_t>(source.blocks, 1), 1);
}

Holding HeapHolding(ProcessId id, const HeapSource& source, uint64_t bytes) {
  return {.process = id,
          .stack = source.stack,
          .what = kHeapBlock,
          .amount = {std::max<uint64_t>(bytes / BlockSize(source), 1), bytes}};
}

Sort SortOf(const Blame& blame, const MemorySource& source) {
  if (ResourceId(source.resource) == resources::kPinnedMemory) return Sort::kPinned;
  if (ResourceId(source.resource) == resources::kShm) return Sort::kSegment;
  if (source.what == kSharedMapping) return Sort::kSharedMapping;
  if (source.what == kMappedFile) return Sort::kFile;
  if (source.what != kPrivateMemory) return Sort::kOther;
  const Origin& origin = blame.OriginOf(source.stack);
  if (!origin.by_allocator) return Sort::kMapped;
  if (IsAllocator(origin.owner)) return Sort::kAllocator;
  const uint64_t count = std::max<uint64_t>(source.count.High(0, INT64_MAX), 1);
  return source.bytes.High(0, INT64_MAX) / count <= kLargestPythonArena ? Sort::kPython
                                                                        : Sort::kMapped;
}

}  // namespace

uint64_t HostSplit::total() const {
  uint64_t sum = 0;
  for (const HostPart& part : kHostParts) sum += this->*part.bytes;
  return sum;
}

HostSplit& HostSplit::operator+=(const HostSplit& other) {
  for (const HostPart& part : kHostParts) this->*part.bytes += other.*part.bytes;
  return *this;
}

std::string Describe(const HostSplit& split) {
  std::vector<std::pair<uint64_t, const char*>> parts;
  for (const HostPart& part : kHostParts) {
    if (split.*part.bytes > split.total() / kLeastPartShare)
      parts.emplace_back(split.*part.bytes, part.name);
  }
  if (parts.size() == 1)
    return fmt::format("{}all {}", parts[0].first == split.total() ? "" : "nearly ",
                       parts[0].second);
  std::ranges::stable_sort(parts, std::greater(), [](const auto& part) { return part.first; });
  std::string text;
  for (const auto& part : parts) {
    if (!text.empty()) text += &part == &parts.back() ? " and " : ", ";
    text += fmt::format("{} {}", Bytes(part.first), part.second);
  }
  return text;
}

HostParts PartsOf(const HostSplit& split) {
  HostParts parts;
  for (const HostPart& part : kHostParts) {
    if (split.*part.bytes != 0) parts.emplace_back(part.key, split.*part.bytes);
  }
  return parts;
}

MemoryHistory::MemoryHistory(const Blame& blame, ProcessId id)
    : blame_(blame), id_(id), process_(blame.process(id)) {
  for (const MemorySource& source : process_.memory.sources)
    sources_.emplace_back(SortOf(blame, source), &source);
  for (const HeapSource& source : process_.heap.sources) {
    if (!InArenas(source)) outside_arenas_.push_back(&source);
    if (source.blocks != 0 && BlockSize(source) <= kLargestTinyBlock &&
        source.held.High(0, INT64_MAX) >= kLeastGrowth) {
      of_tiny_blocks_.push_back(&source);
    }
  }
  for (const Holding& holding : FreedInArenas()) freed_in_arenas_ += holding.amount.bytes;
  imports_done_ = FindImportsDone();
}

bool MemoryHistory::SeesWholeHeap() const {
  const Heap& heap = process_.heap;
  return heap.visible() && heap.route <= format::HeapRoute::kRedirected && heap.dropped == 0 &&
         !process_.attach;
}

std::vector<Holding> MemoryHistory::FreedInArenas() const {
  std::vector<Holding> holdings;
  for (const HeapSource& source : process_.heap.sources) {
    const uint64_t freed = Less(source.allocated, source.held.At(INT64_MAX));
    if (freed == 0 || !InArenas(source)) continue;
    holdings.push_back(HeapHolding(id_, source, freed));
    holdings.back().what = "freed heap block";
  }
  return holdings;
}

uint64_t MemoryHistory::HeaderGain(Time from, Time to) const {
  uint64_t blocks = 0;
  for (const HeapSource* source : of_tiny_blocks_)
    blocks += Less(source->held.At(to), source->held.At(from)) / BlockSize(*source);
  return blocks * kBlockOverhead;
}

// The process also has memory that no allocation accounts for, most of it from its imports.
uint64_t MemoryHistory::Untouched(Time time) const {
  const Series& anonymous = process_.memory.anonymous;
  uint64_t large = Held(Sort::kMapped, time);
  const uint64_t all = large + process_.heap.in_use.At(time) + Held(Sort::kPython, time);
  for (const HeapSource* source : outside_arenas_) large += source->held.At(time);
  return std::max(Less(all, anonymous.At(time)),
                  Less(large, Less(anonymous.At(time), anonymous.At(imports_done_))));
}

bool MemoryHistory::InArenas(const HeapSource& source) const {
  return BlockSize(source) < kAlwaysMapped || IsAllocator(process_.heap.allocator);
}

uint64_t MemoryHistory::Held(Sort sort, Time time) const {
  uint64_t bytes = 0;
  for (const auto& [its_sort, source] : sources_)
    bytes += its_sort == sort ? source->bytes.At(time) : 0;
  return bytes;
}

uint64_t MemoryHistory::Gain(Sort sort, Time from, Time to) const {
  return Less(Held(sort, to), Held(sort, from));
}

uint64_t MemoryHistory::Gain(const Series& series, uint64_t at_birth, Time from, Time to) const {
  const bool begun = !series.empty() && series.points()[0].time <= from;
  return Less(series.At(to), begun ? series.At(from) : process_.memory.forked ? at_birth : 0);
}

uint64_t MemoryHistory::ArenaGain(Time from, Time to) const {
  const Series& arenas = process_.memory.arenas;
  return Gain(arenas, FirstValue(arenas), from, to) + Gain(Sort::kAllocator, from, to);
}

// By how much malloc's arenas outgrew the most that can have been put in them.
uint64_t MemoryHistory::IdleArenaGain(Time from, Time to) const {
  const Heap& heap = process_.heap;
  uint64_t before = from > process_.start    ? heap.in_use.Low(from - kSkew, from + kSkew)
                    : process_.memory.forked ? FirstValue(heap.in_use)
                                             : 0;
  uint64_t after = heap.in_use.High(to - kSkew, to + kSkew);
  for (const HeapSource* source : outside_arenas_) {
    before = Less(before, source->held.High(from - kSkew, from + kSkew));
    after = Less(after, source->held.Low(to - kSkew, to + kSkew));
  }
  const uint64_t filled =
      Less(after, before) + HeaderGain(from, to) + kDeviations * heap.Noise(before + after);
  // Callers that get past the hooks fill arenas too, and are never seen to free.
  return std::min(Less(ArenaGain(from, to), filled), freed_in_arenas_);
}

// A process that only reads what another has shared gains resident pages, and the job gains none.
uint64_t MemoryHistory::SharedGain(uint64_t resident, Time from, Time to) const {
  uint64_t made = 0;
  for (const MemoryScope& scope : ScopesOf(blame_.ledger(), process_.memory.place)) {
    if (scope.Holds(process_.memory))
      made = std::max(made, Less(scope.shared.High(to, to + kSkew), scope.shared.At(from)));
  }
  const uint64_t segments = std::min(Gain(Sort::kSegment, from, to), std::max(resident, made));
  // A memfd, or a file on another tmpfs, looks like any other file but for the kernel's figures.
  const uint64_t mappings =
      Gain(Sort::kSharedMapping, from, to) + std::min(Gain(Sort::kFile, from, to), made);
  return segments + std::min(Less(resident, segments), mappings);
}

// The kernel's figures give the total. The parts then take what the trace shows of each, the surest
// first.
HostSplit MemoryHistory::Between(Time from, Time to) const {
  const ProcessMemory& memory = process_.memory;
  const Heap& heap = process_.heap;
  uint64_t rest = Gain(memory.anonymous, memory.inherited, from, to);
  const auto take = [&](uint64_t bytes) {
    return std::min(bytes, std::exchange(rest, Less(rest, bytes)));
  };
  HostSplit split = {.copied = Gain(memory.copied, 0, from, to),
                     .pinned = Gain(Sort::kPinned, from, to)};
  const uint64_t shared = Gain(memory.shared, 0, from, to);
  split.shared = SharedGain(Less(shared, split.pinned), from, to);
  // The kernel counts pinned blocks as shared if the driver made them, and else as anonymous.
  take(Less(split.pinned, shared));
  split.python = take(Gain(Sort::kPython, from, to));
  const uint64_t in_use = Gain(heap.in_use, FirstValue(heap.in_use), from, to);
  if (heap.visible()) split.heap = take(in_use + HeaderGain(from, to));
  if (SeesWholeHeap()) {
    split.retained = take(IdleArenaGain(from, to));
  } else {
    split.unexplained = take(Less(ArenaGain(from, to), split.heap));
  }
  if (const uint64_t mapped = Gain(Sort::kMapped, from, to); mapped / kLeastTouchedShare <= rest)
    split.mapped = take(mapped);
  split.first_use = take(Untouched(from));
  split.unexplained += rest;
  return split;
}

std::vector<Holding> MemoryHistory::Gains(Sort sort, Time from, Time to) const {
  std::vector<Holding> holdings;
  for (const auto& [its_sort, source] : sources_) {
    const uint64_t bytes = Less(source->bytes.At(to), source->bytes.At(from));
    if (its_sort != sort || bytes == 0 || blame_.OriginOf(source->stack).importing) continue;
    const uint64_t count = Less(source->count.At(to), source->count.At(from));
    holdings.push_back({.process = id_,
                        .stack = source->stack,
                        .what = sort == Sort::kPython ? kPythonArena : source->what,
                        .amount = {std::max<uint64_t>(count, 1), bytes},
                        .example = source->example});
  }
  return holdings;
}

std::vector<Holding> MemoryHistory::HeapGains(Time from, Time to) const {
  std::vector<Holding> holdings;
  for (const HeapSource& source : process_.heap.sources) {
    const uint64_t bytes = Less(source.held.At(to), source.held.At(from));
    if (bytes != 0) holdings.push_back(HeapHolding(id_, source, bytes));
  }
  return holdings;
}

std::vector<Holding> MemoryHistory::SmallObjects(Time from, Time to) const {
  std::vector<Holding> holdings = Gains(Sort::kPython, -1, to);
  for (const HeapSource& source : process_.heap.sources) {
    const uint64_t bytes = source.held.High(from, to);
    if (bytes != 0 && BlockSize(source) <= kLargestSmallObject &&
        !blame_.OriginOf(source.stack).importing) {
      holdings.push_back(HeapHolding(id_, source, bytes));
    }
  }
  for (Holding& holding : holdings) holding.what = "small object";
  return holdings;
}

uint64_t MemoryHistory::ImportedObjects(Time time) const {
  uint64_t bytes = 0;
  for (const auto& [sort, source] : sources_) {
    if (sort == Sort::kPython && blame_.OriginOf(source->stack).importing)
      bytes += source->bytes.At(time);
  }
  return bytes;
}

Time MemoryHistory::FindImportsDone() const {
  std::vector<std::pair<Time, uint64_t>> arenas;
  uint64_t total = 0;
  for (const auto& [sort, source] : sources_) {
    if (sort != Sort::kPython || !blame_.OriginOf(source->stack).importing) continue;
    arenas.emplace_back(source->bytes.points()[0].time, source->bytes.points()[0].value);
    total += arenas.back().second;
  }
  std::ranges::sort(arenas);
  uint64_t so_far = 0;
  for (const auto& [time, bytes] : arenas) {
    if ((so_far += bytes) >= total - total / kLeastPartShare) return time;
  }
  return process_.start;
}

HostSplit GainOfHost(const Blame& blame, ProcessId id, Time from, Time to) {
  const HostSplit split = MemoryHistory(blame, id).Between(from, to);
  const bool seen = split.total() >= kLeastGrowth && !blame.process(id).memory.anonymous.empty();
  return seen ? split : HostSplit();
}

}  // namespace gputrace
