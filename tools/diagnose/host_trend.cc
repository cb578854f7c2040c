#include "tools/diagnose/host_trend.h"

#include <algorithm>
#include <array>
#include <span>

namespace gputrace {
namespace {

using Levels = std::span<const Level>;

// Warming up takes a healthy process tens of mebibytes, and a second or two.
constexpr uint64_t kLeastBytes = 64 << 20;
constexpr Time kLeastRiseSpan = 2 * kSecond;
constexpr size_t kLeastLevels = 5;
// The end of any curve is straight, and a job may load something as it finishes.
constexpr Time kLeastShareOfLife = 4;
constexpr Time kAlwaysLongEnough = 600 * kSecond;
// A leak of one piece per epoch stands still for an epoch.
constexpr double kIdleShare = 0.35;
// Returning from main frees the leak just before the end. What goes earlier was in use.
constexpr Time kWindingDownShare = 10;
constexpr Time kWindingDown = 500 * kMillisecond;
// The last third must keep up with the earlier ones, or the rise was start-up. They must have
// gained something too, or it is a final burst.
constexpr double kLeastLastGain = 0.5;
constexpr double kLeastEarlierGain = 0.2;
// A cache fills ever more slowly: each third gains this much of the one before, or less.
constexpr double kSlowing = 0.9;
// Code that has filled and emptied before is just filling again, unless this has lasted longer.
// A second filling as long as the first is two thirds of the time since that was half done.
constexpr double kLeastShareOfCycles = 0.7;

double At(Levels levels, Time time) {
  const auto after = std::ranges::upper_bound(levels, time, {}, &Level::time);
  if (after == levels.begin()) return static_cast<double>(after->bytes);
  const Level& before = *std::prev(after);
  if (after == levels.end()) return static_cast<double>(before.bytes);
  const auto part =
      static_cast<double>(time - before.time) / static_cast<double>(after->time - before.time);
  return (1 - part) * static_cast<double>(before.bytes) + part * static_cast<double>(after->bytes);
}

// What stayed until the last level, without what came and went.
std::vector<Level> Floor(Levels levels) {
  std::vector<Level> floor(levels.begin(), levels.end());
  for (size_t i = floor.size() - 1; i > 0; --i)
    floor[i - 1].bytes = std::min(floor[i - 1].bytes, floor[i].bytes);
  return floor;
}

bool IsSteady(Levels floor, const Rise& rise) {
  const Time third = (rise.to - rise.from) / 3;
  std::array<double, 4> gains = {};  // The first is from before the rise.
  for (Time i = 0; i < 4; ++i)
    gains[i] = At(floor, rise.from + i * third) - At(floor, rise.from + (i - 1) * third);
  const auto [before, first, middle, last] = gains;
  const auto slowing = [&](double by) { return middle < by * first && last < by * middle; };
  const bool levelling =
      slowing(kSlowing * kSlowing) || (slowing(kSlowing) && first < kSlowing * before);
  return !levelling && last >= kLeastLastGain * std::max(first, middle) &&
         std::min(first, middle) >= kLeastEarlierGain * last;
}

bool IsCycle(Levels levels, const Rise& rise, uint64_t halfway, Time work_end) {
  const Time span = rise.to - rise.from;
  const Time winding_down = work_end - std::max(span / kWindingDownShare, kWindingDown);
  return std::ranges::any_of(levels, [&](const Level& level) {
    if (level.time > rise.to) return level.bytes < halfway && level.time < winding_down;
    return level.bytes > halfway &&
           static_cast<double>(span) <
               kLeastShareOfCycles * static_cast<double>(rise.to - level.time);
  });
}

}  // namespace

std::optional<Rise> FindRise(const std::vector<Level>& levels, Time work_end) {
  for (auto from = levels.begin(); from != levels.end(); ++from) {
    const auto peak = std::ranges::max_element(from, levels.end(), {}, &Level::bytes);
    if (static_cast<size_t>(peak - from) + 1 < kLeastLevels) continue;
    const std::vector<Level> floor = Floor({levels.begin(), peak + 1});
    const uint64_t base = floor[from - levels.begin()].bytes;
    const Rise rise = {from->time, peak->time, peak->bytes - base};
    const Time span = rise.to - rise.from;
    const Time life = work_end - levels[0].time;
    // It begins where it leaves the floor, and not in the quiet before that.
    const bool leaves = from->bytes == base && floor[from - levels.begin() + 1].bytes > base;
    if (leaves && rise.bytes >= kLeastBytes &&
        span >= std::clamp(life / kLeastShareOfLife, kLeastRiseSpan, kAlwaysLongEnough) &&
        static_cast<double>(work_end - rise.to) <= kIdleShare * static_cast<double>(span) &&
        IsSteady(floor, rise) && !IsCycle(levels, rise, base + rise.bytes / 2, work_end)) {
      return rise;
    }
  }
  return std::nullopt;
}

}  // namespace gputrace
