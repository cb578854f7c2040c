#include "tools/diagnose/growth/judge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "tools/ledger/less.h"

namespace gputrace {
namespace {

using Levels = std::span<const Level>;
using Shape = Growth::Shape;

// One to begin with, and one for each quarter.
constexpr size_t kLeastRises = 5;
// No quarter of a leak gains this many times more than another, whatever slows the job down.
constexpr double kMostUneven = 3;
// A first quarter that is this far ahead of the others still has start-up in it.
constexpr double kHeadStart = 1.25;
// A cache fills ever more slowly: each quarter gains at most this much of the one before.
constexpr double kSlowing = 0.8;
// A leak that makes each step slower does so too, by the clock, though not this much.
constexpr double kSlowingByTimeAlone = 0.65;
// The end of any curve is straight, and a job may build something as it finishes.
constexpr Time kLeastShareOfWork = 8;
constexpr Time kLeastShareWithImports = 32;
// Fewer releases than this are a library's odd jobs, and no clock.
constexpr double kLeastTurnover = 8;
// A loop that only acquires may just be building something, so it must gain this much more.
constexpr uint64_t kWithoutOtherWork = 4;
// A full cache wanders up and down. A gain must dwarf that, or be most of what is held.
constexpr uint64_t kGainPerFall = 3;
// Growth has stopped after this share of its span, or a smaller one if the work is seen to go on.
constexpr Time kIdleShare = 3;
constexpr Time kBusyIdleShare = 8;
// A last part of what is held that is this small may be chance.
constexpr uint64_t kCreepShare = 10;
// Returning from main frees a leak, and the exit handlers then take up to this share of its span.
constexpr Time kWindingDownShare = 4;
// What a step holds at the instant when the trace ends lies in this last share of a climb.
constexpr Time kLastInstantShare = 32;

class Turnover {
 public:
  explicit Turnover(const Series* series) : series_(series) {}

  // Traces that were folded before turnover was kept lack its beginning.
  bool KnownAt(Time time) const {
    return series_ != nullptr && !series_->empty() && series_->start() <= time;
  }

  // The least that it can have been.
  double Between(Time from, Time to) const {
    if (!KnownAt(from)) return 0;
    const auto first = After(from);
    if (first == series_->points().end()) return 0;
    return static_cast<double>(Less(series_->At(to), first->value));
  }

  double At(Time time) const {
    const auto after = After(time);
    if (after == series_->points().begin()) return 0;
    const Series::Point& before = *std::prev(after);
    if (after == series_->points().end()) return static_cast<double>(before.value);
    return std::lerp(
        static_cast<double>(before.value), static_cast<double>(after->value),
        static_cast<double>(time - before.time) / static_cast<double>(after->time - before.time));
  }

 private:
  std::vector<Series::Point>::const_iterator After(Time time) const {
    return std::ranges::upper_bound(series_->points(), time, {}, &Series::Point::time);
  }

  const Series* series_;
};

// What some rises gained in each quarter of a clock.
class Quarters {
 public:
  Quarters(Levels rises, const auto& clock) {
    const double first = clock(rises.front().time);
    const double last = clock(rises.back().time);
    uint64_t before = rises.front().amount;
    for (size_t i = 0; i < gains_.size(); ++i) {
      const double end = std::lerp(first, last, static_cast<double>(i + 1) / 4);
      const auto after = std::partition_point(
          rises.begin() + 1, rises.end(), [&](const Level& at) { return clock(at.time) <= end; });
      const uint64_t reached = std::prev(after)->amount;
      gains_[i] = static_cast<double>(reached - std::exchange(before, reached));
    }
  }

  bool even() const { return std::ranges::min(gains_) * kMostUneven >= std::ranges::max(gains_); }
  bool settled() const { return 3 * gains_[0] <= kHeadStart * (gains_[1] + gains_[2] + gains_[3]); }
  bool shrinking(double by) const {
    const auto keeps_up = [&](double earlier, double later) { return later >= by * earlier; };
    return !even() && std::ranges::adjacent_find(gains_, keeps_up) == gains_.end();
  }

 private:
  std::array<double, 4> gains_ = {};
};

// Floors up to some moment, as what stayed until then and what came and went.
struct Climb {
  struct Cycle {
    size_t end = 0;  // The floor to which it fell.
    uint64_t depth = 0;
    Time length = 0;
  };

  explicit Climb(Levels levels) : floors(levels) {
    size_t next = floors.size() - 1;  // The next floor that stayed.
    uint64_t high = 0;
    const auto end_cycle = [&](size_t first) {
      if (first == next) return;
      cycles.push_back({next, high - floors[next].amount, floors[next].time - floors[first].time});
    };
    for (size_t i = next; i-- > 0;) {
      if (floors[i].amount > floors[next].amount) {
        high = std::max(high, floors[i].amount);
        continue;
      }
      end_cycle(i + 1);
      if (floors[i].amount < floors[next].amount) rises.push_back(floors[next]);
      next = i;
      high = 0;
    }
    end_cycle(0);
    rises.push_back(floors[next]);
    std::ranges::reverse(rises);
  }

  uint64_t DeepestCycleAfter(Time time) const {
    uint64_t depth = 0;
    for (const Cycle& cycle : cycles) {
      if (floors[cycle.end].time > time) depth = std::max(depth, cycle.depth);
    }
    return depth;
  }

  // Code that has filled and emptied before is just filling again, until it has gone on for twice
  // as long or as high.
  Levels WithoutLastFilling() const {
    const uint64_t deepest = DeepestCycleAfter(INT64_MIN);
    const Cycle* last = nullptr;
    Time longest = 0;
    for (const Cycle& cycle : cycles) {
      if (cycle.depth < deepest / kGainPerFall) continue;
      if (last == nullptr) last = &cycle;
      longest = std::max(longest, cycle.length);
    }
    if (last == nullptr) return floors;
    const Level& trough = floors[last->end];
    const auto began = std::ranges::upper_bound(rises, trough.amount, {}, &Level::amount);
    const bool again = began != rises.end() &&
                       (floors.back().amount - trough.amount) / 2 <= deepest &&
                       (rises.back().time - began->time) / 2 <= longest;
    return again ? floors.first(last->end + 1) : floors;
  }

  Levels floors;
  Floors rises;
  std::vector<Cycle> cycles;  // The last first.
};

class Trial {
 public:
  Trial(Levels floors, const Work& work, uint64_t least)
      : floors_(floors), work_(work), turnover_(work.turnover), least_(least) {}

  // Of what was held at the floor `top`, whatever became of it later.
  Growth Judge(size_t top) const {
    const Climb climb(Climb(floors_.first(top + 1)).WithoutLastFilling());
    const Levels rises = climb.rises;
    Growth growth = OfRises(climb, rises);
    // Sampling may add a stray block long after the growth has stopped.
    const uint64_t nearly_all = Less(rises.back().amount, least_ / 8);
    const auto reached = std::ranges::lower_bound(rises, nearly_all, {}, &Level::amount);
    if (growth.shape < Shape::kFilling && reached + 1 != rises.end()) {
      const Growth earlier = OfRises(climb, {rises.begin(), reached + 1});
      if (earlier.growing()) growth = earlier;
    }
    Time left_out = 0;
    if (growth.shape != Shape::kFilling) {
      const Time instant = (rises.back().time - rises.front().time) / kLastInstantShare;
      const auto late =
          std::ranges::upper_bound(rises, rises.back().time - instant - 1, {}, &Level::time);
      const Growth before = OfRises(climb, {rises.begin(), late});
      const auto jumped = [&] {
        const double due = static_cast<double>(before.gain) *
                           static_cast<double>(rises.back().time - before.to) /
                           static_cast<double>(before.span());
        return static_cast<double>(Less(rises.back().amount - before.held, before.gain / 4)) > due;
      };
      if (before.growing() && (!growth.growing() || jumped())) {
        growth = before;
        left_out = instant;
      }
    }
    if (growth.growing()) FollowUp(rises, top, left_out, growth);
    return growth;
  }

 private:
  bool Worked(Time from, Time to) const { return turnover_.Between(from, to) >= kLeastTurnover; }

  // The longest even stretch that ends with the last rise.
  Growth OfRises(const Climb& climb, Levels all) const {
    if (all.empty() || all.back().amount < least_) return {};
    const Level& last = all.back();
    const Time life = work_.end - work_.start;
    const Time shortest =
        std::max((life - work_.importing) / kLeastShareOfWork, life / kLeastShareWithImports);
    Growth found = {.shape = Shape::kBurst};
    for (Levels rises = all; rises.size() >= kLeastRises; rises = rises.subspan(1)) {
      const Level& first = rises.front();
      const uint64_t gain = last.amount - first.amount;
      const bool worked = Worked(first.time, last.time);
      const bool idle = !worked && turnover_.KnownAt(first.time);
      // The first rise belongs to the growth, though it is no part of its rate.
      const uint64_t with_first = gain + gain / (rises.size() - 1);
      if (last.time - first.time <= shortest) break;
      if (with_first < least_ * (idle ? kWithoutOtherWork : 1)) break;

      const Quarters by_time(rises, [](Time time) { return static_cast<double>(time); });
      const Quarters by_work =
          worked ? Quarters(rises, [&](Time time) { return turnover_.At(time); }) : by_time;
      if (!found.growing() &&
          (by_work.shrinking(kSlowing) || by_time.shrinking(kSlowingByTimeAlone)))
        return {.shape = Shape::kFilling};
      const Quarters& shape = by_work.even() ? by_work : by_time;
      if (!shape.even()) continue;
      if (gain < last.amount / 2 &&
          gain / kGainPerFall < climb.DeepestCycleAfter(first.time - 2 * (last.time - first.time)))
        continue;
      if (found.growing() && !shape.settled()) continue;
      found = {.shape = Shape::kGrowing,
               .from = first.time,
               .to = last.time,
               .gain = gain,
               .turnover = static_cast<uint64_t>(turnover_.Between(first.time, last.time)),
               .top = last.time,
               .held = last.amount};
      if (shape.settled()) break;
    }
    return found;
  }

  void FollowUp(Levels rises, size_t top, Time left_out, Growth& growth) const {
    const auto lower = [&](const Level& at) { return at.amount < growth.held - growth.gain / 2; };
    const auto fall = std::ranges::find_if(floors_.subspan(top), lower);
    if (fall != floors_.end()) {
      if (!std::all_of(fall, floors_.end(), lower))
        growth.shape = Shape::kLevel;  // One of several.
      growth.given_back = fall->time;
      growth.went_on = work_.end - fall->time > growth.span() / kWindingDownShare;
    }
    const Time until = growth.given_back.value_or(work_.end) - left_out;
    // What stays of a full cache still creeps up by chance. So it has been idle since the time
    // at which, at its earlier pace, it would have had all that it holds.
    const uint64_t creep = std::min(growth.held / kCreepShare, growth.gain / 4);
    const Level& nearly = *std::ranges::lower_bound(rises, growth.held - creep, {}, &Level::amount);
    const double reached =
        1 - static_cast<double>(growth.held - nearly.amount) / static_cast<double>(growth.gain);
    const Time span = std::llround(static_cast<double>(nearly.time - growth.from) / reached);
    const Time idle = until - growth.from - span;
    const double turnover = turnover_.Between(growth.from, nearly.time) / reached;
    const double idle_turnover = turnover_.Between(growth.from, until) - turnover;
    const bool busy = idle_turnover >= std::max(kLeastTurnover, turnover / kBusyIdleShare);
    // A leak of one piece in each epoch stands still for an epoch.
    Time longest_pause = 0;
    for (size_t i = 1; i < rises.size() && rises[i].time <= nearly.time; ++i) {
      if (rises[i].time > growth.from)
        longest_pause = std::max(longest_pause, rises[i].time - rises[i - 1].time);
    }
    growth.stopped = idle / 2 > longest_pause && idle > span / (busy ? kBusyIdleShare : kIdleShare);
    if (growth.stopped) growth.to = std::clamp(growth.from + span, growth.from + 1, growth.to);
  }

  Levels floors_;
  const Work& work_;
  Turnover turnover_;
  uint64_t least_;
};

// The last of the highest floors from `first` on.
size_t Summit(Levels floors, size_t first) {
  size_t top = first;
  for (size_t i = first; i < floors.size(); ++i) {
    if (floors[i].amount >= floors[top].amount) top = i;
  }
  return top;
}

size_t CountUntil(Levels floors, Time time) {
  return std::ranges::upper_bound(floors, time, {}, &Level::time) - floors.begin();
}

}  // namespace

Growth JudgeGrowth(const Floors& floors, const Work& work, uint64_t least) {
  const Levels levels = Levels(floors).first(CountUntil(floors, work.end));
  if (levels.empty() || levels[Summit(levels, 0)].amount < least) return {};
  const Time winding_down = work.end - (work.end - levels[0].time) / kWindingDownShare;
  const Trial trial(levels, work, least);
  Growth found;
  // What was held at the end; before main returned; and at the highest, however long ago.
  for (const size_t top :
       {levels.size() - 1, Summit(levels, Less(CountUntil(levels, winding_down), 1)),
        Summit(levels, 0)}) {
    const Growth growth = trial.Judge(top);
    if (growth.lasting()) return growth;
    if (growth.shape == Shape::kFilling && !found.growing()) return growth;
    if (growth.shape > found.shape) found = growth;
  }
  return found;
}

Floors SumOf(const std::vector<Floors>& parts) {
  Floors changes;  // Negative ones wrap, as unsigned sums do.
  for (const Floors& part : parts) {
    uint64_t before = 0;
    for (const auto& [time, amount] : part) {
      if (amount != before) changes.push_back({time, amount - std::exchange(before, amount)});
    }
  }
  std::ranges::stable_sort(changes, {}, &Level::time);
  Floors sum;
  uint64_t held = 0;
  for (const auto& [time, change] : changes) {
    if (!sum.empty() && sum.back().time == time) sum.pop_back();
    sum.push_back({time, held += change});
  }
  return sum;
}

uint64_t FloorAt(const Floors& floors, Time time) {
  const size_t count = CountUntil(floors, time);
  return count == 0 ? 0 : floors[count - 1].amount;
}

}  // namespace gputrace
