#include "tools/ledger/series.h"

#include <algorithm>

namespace gputrace {
namespace {

constexpr size_t kMaxPoints = 128;

void Extend(Series::Point& point, const Series::Point& later) {
  point = {later.time, later.value, std::min(point.low, later.low),
           std::max(point.high, later.high)};
}

}  // namespace

void Series::Begin(Time time, uint64_t value) {
  if (points_.empty()) start_ = time;
  points_.push_back({time, value, value, value});
  while (points_.size() > kMaxPoints) Thin();
  stretch_end_ = start_ + ((time - start_) / width_ + 1) * width_;
}

void Series::Thin() {
  width_ *= 2;
  const auto stretch = [&](const Point& point) { return (point.time - start_) / width_; };
  size_t last = 0;
  for (size_t i = 1; i < points_.size(); ++i) {
    if (stretch(points_[i]) == stretch(points_[last])) {
      Extend(points_[last], points_[i]);
    } else {
      points_[++last] = points_[i];
    }
  }
  points_.resize(last + 1);
}

uint64_t Series::At(Time time) const {
  const auto after = std::ranges::upper_bound(points_, time, {}, &Point::time);
  return after == points_.begin() ? 0 : std::prev(after)->value;
}

Floors Series::floors() const {
  Floors floors;
  uint64_t carried = 0;
  for (const Point& point : points_) {
    const Time begins = point.time - (point.time - start_) % width_;
    // What the stretch before ended with is a floor only if it lasted through one.
    if (!floors.empty() && floors.back().time >= begins) floors.pop_back();
    floors.push_back({begins, std::min(carried, point.low)});
    floors.push_back({&point == &points_.back() ? point.time : begins + width_, point.value});
    carried = point.value;
  }
  return floors;
}

std::span<const Series::Point> Series::Covering(Time from, Time to) const {
  const auto first = std::ranges::upper_bound(points_, from, {}, &Point::time);
  auto end = std::ranges::upper_bound(first, points_.end(), to, {}, &Point::time);
  // The next point's stretch may have begun already.
  if (end != points_.end() && end->time - (end->time - start_) % width_ <= to) ++end;
  return {first, end};
}

uint64_t Series::Low(Time from, Time to) const {
  uint64_t low = At(from);
  for (const Point& point : Covering(from, to)) low = std::min(low, point.low);
  return low;
}

uint64_t Series::High(Time from, Time to) const {
  uint64_t high = At(from);
  for (const Point& point : Covering(from, to)) high = std::max(high, point.high);
  return high;
}

}  // namespace gputrace
