#include "tools/diagnose/growth/work.h"

#include <algorithm>

namespace gputrace {
namespace {

// Importing allocates from new stacks all the time. A longer pause is the program's own work.
constexpr Time kLongestPauseShare = 32;

Time TimeImporting(const Blame& blame, const Process& process, Time life) {
  // Nearly every small process is settled here, before any of its stacks has to be named.
  if (process.python_version == 0 ||
      process.heap.in_use.High(0, INT64_MAX) < LeastHeapGrowth(process.heap)) {
    return 0;
  }
  std::vector<Time> firsts;
  for (const HeapSource& source : process.heap.sources) {
    if (!source.held.empty() && blame.OriginOf(source.stack).importing)
      firsts.push_back(source.held.start());
  }
  std::ranges::sort(firsts);
  Time importing = 0;
  for (size_t i = 1; i < firsts.size(); ++i)
    importing += std::min(firsts[i] - firsts[i - 1], life / kLongestPauseShare);
  return importing;
}

}  // namespace

Work WorkOf(const Blame& blame, ProcessId id) {
  // A worker that is forked for one epoch of many gives all back as it ends, so its growth is
  // measured against the life of the process that forks them.
  ProcessId eldest = id;
  while (blame.process(eldest).forked && blame.process(eldest).parent)
    eldest = *blame.process(eldest).parent;
  const Process& process = blame.process(id);
  const Time start = std::max(blame.process(eldest).start, blame.ledger().stretch.from);
  const Time end = process.work_end();
  return {start, end, TimeImporting(blame, blame.process(eldest), end - start), &process.turnover};
}

Floors FloorsOf(const Tally& tally, Order unit) {
  Floors floors;
  for (const auto& [time, amount] : tally.course.Floors())
    floors.push_back({time, Weight(amount, unit)});
  return floors;
}

Floors SampledFloors(const Series& series) {
  Floors floors;
  for (const Series::Point& point : series.points()) floors.push_back({point.time, point.low});
  return floors;
}

uint64_t LeastHeapGrowth(const Heap& heap) {
  return std::max(resources::kHeap->least_growth.bytes, heap.LeastSureGain());
}

bool IsBeneathNotice(const Blame& blame, const Tally& tally) {
  // The tensors inside PyTorch's cache tell its story.
  return tally.inherited || tally.what == kCacheSegment || blame.OriginOf(tally.stack).importing;
}

}  // namespace gputrace
