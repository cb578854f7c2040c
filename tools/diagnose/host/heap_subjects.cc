#include "tools/diagnose/host/heap_subjects.h"

#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/growth/heap_leak.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// An estimate from fewer samples is mostly noise, and there are thousands of those.
constexpr uint64_t kLeastSamplesListed = 4;
constexpr uint64_t kLeastShareListed = 100;

// Imports are summed, as they are large, many, and not the user's to change.
Section List(const Blame& blame, std::string key, std::string title, const auto& moment_of) {
  Section section = {std::move(key), std::move(title)};
  std::vector<HeapShare> shares;
  uint64_t imported = 0;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const Heap& heap = blame.process(id).heap;
    if (heap.sources.empty() || heap.in_use.empty()) continue;
    const auto held = moment_of(heap);
    std::map<uint64_t, std::vector<HeapShare>> paths;
    uint64_t total = 0;
    for (const HeapSource& source : heap.sources) {
      const uint64_t bytes = FreedUnseen(source) ? 0 : held(source);
      if (bytes == 0) continue;
      const uint32_t python = blame.ledger().stacks.stacks[source.stack].python;
      if (python != 0 && blame.OriginOf(source.stack).importing) {
        imported += bytes;
        continue;
      }
      total += bytes;
      paths[blame.ledger().stacks.PathOf(source.stack)].push_back({id, &source, bytes});
    }
    const uint64_t least = std::max(kLeastSamplesListed * heap.interval, total / kLeastShareListed);
    for (const auto& [path, like] : paths) {
      uint64_t bytes = 0;
      for (const HeapShare& share : like) bytes += share.bytes;
      if (bytes >= least) shares.insert(shares.end(), like.begin(), like.end());
    }
  }
  section.holders = HeapHolders(blame, shares);
  std::erase_if(section.holders, [&](const Holder& holder) {
    return holder.amount.bytes < kLeastSamplesListed * blame.process(holder.process).heap.interval;
  });
  if (imported >= resources::kHeap->least_growth.bytes)
    section.title += fmt::format("; imports took another {}", Bytes(imported));
  return section;
}

std::string WhyUnseen(const Heap& heap) {
  if (!heap.described) return "";
  if (heap.interval == 0) return "GPUTRACE_HEAP is off, so growth of the heap is not seen";
  if (heap.route == format::HeapRoute::kSanitizer)
    return "The heap is not sampled: it is left to the program's sanitizer";
  if (!heap.visible() && heap.route == format::HeapRoute::kExecutable) {
    return fmt::format(
        "The heap cannot be seen: {} has its own malloc linked in. Link the allocator as a shared "
        "library, or preload it",
        heap.allocator);
  }
  if (!heap.visible()) {
    return fmt::format(
        "The heap cannot be seen: the malloc of {} comes before the hooks. Put libgputrace.so "
        "first in LD_PRELOAD, and this library after it",
        heap.allocator);
  }
  if (heap.dropped != 0) {
    return "There was no room for some samples of the heap, so its sizes are too low. Set "
           "GPUTRACE_HEAP to a larger interval";
  }
  uint64_t unseen = 0;
  for (const HeapSource& source : heap.sources)
    unseen += FreedUnseen(source) ? source.overwritten : 0;
  if (unseen < kLeastSamplesListed) return "";
  return "Some heap blocks are freed past the hooks, so the code that allocates them is not judged";
}

}  // namespace

Section HeapAtPeak(const Blame& blame) {
  return List(blame, "heap_at_peak", "Heap at each process's peak (sampled estimates)",
              [](const Heap& heap) {
                const auto& points = heap.in_use.points();
                const auto peak = std::ranges::max_element(points, {}, &Series::Point::value);
                return
                    [time = peak->time](const HeapSource& source) { return source.held.At(time); };
              });
}

Section HeapAtEnd(const Blame& blame) {
  return List(blame, "heap_at_end", "Heap in use as the work ended (sampled estimates)",
              [](const Heap&) {
                return [](const HeapSource& source) { return source.held.At(INT64_MAX); };
              });
}

std::vector<std::string> HeapGaps(const Blame& blame) {
  std::map<std::string, std::vector<ProcessId>> reasons;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    if (std::string why = WhyUnseen(blame.process(id).heap); !why.empty())
      reasons[std::move(why)].push_back(id);
  }
  std::vector<std::string> gaps;
  gaps.reserve(reasons.size());
  for (const auto& [why, ids] : reasons) {
    gaps.push_back(fmt::format("{} ({}).", why,
                               ids.size() == 1 ? blame.Who(ids[0]) : Count(ids.size(), "process")));
  }
  return gaps;
}

}  // namespace gputrace
