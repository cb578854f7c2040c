#include "tools/diagnose/fds/fd_pace.h"

#include <algorithm>

namespace gputrace {
namespace {

// Opening an fd takes microseconds. A longer gap is other work, unless it went into the segment
// behind the fd: making and mapping it, and filling it at better than a byte in 5 ns.
constexpr Time kPause = kMillisecond / 2;
constexpr Time kSegmentPause = kMillisecond;
constexpr Time kTimePerByte = 5;
// A busy machine also makes pauses, but not often enough to take up nine tenths of the time.
constexpr uint64_t kLeastPauses = 4;
constexpr double kPausedShare = 0.9;
// Code that also closes what it opens, or opens among much other traffic, is a loop at work.
constexpr uint64_t kKeptPerReleased = 4;
constexpr uint64_t kTrafficPerKept = 2;

}  // namespace

Pace PaceOf(Holder holder) {
  std::ranges::sort(holder.arrivals, {}, &Arrival::time);
  const std::vector<Arrival>& arrivals = holder.arrivals;
  if (arrivals.size() < 2) return {};
  uint64_t pauses = 0;
  Time paused = 0;
  for (size_t i = 1; i < arrivals.size(); ++i) {
    const Time gap = arrivals[i].time - arrivals[i - 1].time;
    const auto bytes = static_cast<Time>(
        std::min<uint64_t>(std::max(arrivals[i].bytes, arrivals[i - 1].bytes), 1ULL << 50));
    if (gap <= (bytes == 0 ? kPause : kSegmentPause + bytes * kTimePerByte)) continue;
    ++pauses;
    paused += gap;
  }
  const Time span = arrivals.back().time - arrivals.front().time;
  const bool paced = pauses * 2 > arrivals.size() ||
                     (pauses >= kLeastPauses &&
                      static_cast<double>(paused) >= kPausedShare * static_cast<double>(span));
  const uint64_t traffic = arrivals.back().releases_before - arrivals.front().releases_before;
  const bool busy = holder.released * kKeptPerReleased >= arrivals.size() ||
                    (!holder.inherited && traffic >= kTrafficPerKept * arrivals.size());
  return {paced || busy, span};
}

}  // namespace gputrace
