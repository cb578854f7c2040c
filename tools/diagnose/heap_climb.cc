#include "tools/diagnose/heap_climb.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/diagnose/climb_shape.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

constexpr size_t kCells = 128;  // As fine as a series can be.
constexpr size_t kCellsPerStretch = 2;
// Returning from main frees what leaked before the work has ended, in at most this much of it.
constexpr size_t kLastCells = kCells * 3 / 10;
// Fewer rises than this are the steps of a start-up.
constexpr size_t kLeastRises = 5;
// A briefer climb's shape says more about the scheduler than about the program.
constexpr Time kLeastShapedSpan = kSecond;
// A full cache wanders up and down, and so does its estimate. A gain must dwarf both.
constexpr uint64_t kLeastGainPerFall = 3;
constexpr double kLeastDeviations = 3;

using Curve = std::array<uint64_t, kCells>;

class Grid {
 public:
  Grid(Time start, Time end) : start_(start), length_(end - start) {}
  Time Start(size_t cell) const {
    return start_ + static_cast<Time>(static_cast<double>(length_) * static_cast<double>(cell) /
                                      static_cast<double>(kCells));
  }
  Time End(size_t cell) const { return Start(cell + 1); }

 private:
  Time start_;
  Time length_;
};

void AddFloors(const Series& series, const Grid& grid, Curve& floors) {
  uint64_t carried = 0;
  auto point = series.points().begin();
  for (size_t cell = 0; cell < kCells; ++cell) {
    uint64_t floor = carried;
    for (; point != series.points().end() && point->time <= grid.End(cell); ++point) {
      floor = std::min(floor, point->low);
      carried = point->value;
    }
    // A point stands for a stretch that ends at it, and may have begun in this cell.
    if (point != series.points().end() && point->time <= grid.End(cell + kCellsPerStretch))
      floor = std::min(floor, point->low);
    floors[cell] += floor;
  }
}

// What was never given back again, up to the cell `top`.
Curve Kept(const Curve& floors, size_t top) {
  Curve kept = floors;
  std::fill(kept.begin() + static_cast<ptrdiff_t>(top), kept.end(), floors[top]);
  for (size_t cell = top; cell-- > 0;) kept[cell] = std::min(kept[cell], kept[cell + 1]);
  return kept;
}

uint64_t DeepestFall(std::span<const uint64_t> floors) {
  uint64_t high = 0;
  uint64_t fall = 0;
  for (const uint64_t floor : floors) {
    high = std::max(high, floor);
    fall = std::max(fall, high - floor);
  }
  return fall;
}

double Deviation(std::span<const HeapSource* const> sources, const HeapClimb& climb) {
  double variance = 0;
  for (const HeapSource* source : sources) {
    variance +=
        VarianceOf(*source, Less(source->held.At(climb.top), source->held.At(climb.settled())));
  }
  return std::sqrt(variance);
}

}  // namespace

double VarianceOf(const HeapSource& source, uint64_t bytes) {
  if (source.allocated == 0) return 0;
  return source.variance * static_cast<double>(bytes) / static_cast<double>(source.allocated);
}

std::optional<HeapClimb> FindClimb(std::span<const HeapSource* const> sources, Time work_end) {
  Time start = work_end;
  uint64_t allocated = 0;
  for (const HeapSource* source : sources) {
    if (!source->held.empty()) start = std::min(start, source->held.points()[0].time);
    allocated += source->allocated;
  }
  if (start == work_end || allocated < kLeastHeapGrowth) return std::nullopt;
  const Grid grid(start, work_end);
  Curve floors = {};
  for (const HeapSource* source : sources) AddFloors(source->held, grid, floors);

  const size_t top =
      floors.rend() - std::max_element(floors.rbegin(), floors.rbegin() + kLastCells) - 1;
  const Curve kept = Kept(floors, top);
  const auto first_with = [&](uint64_t bytes) -> size_t {
    return std::ranges::lower_bound(kept, bytes) - kept.begin();
  };
  // The first few blocks may date from start-up, long before the leak began.
  const size_t from = first_with(kept[top] / 10);
  const size_t to = first_with(kept[top]);
  size_t rises = 0;
  for (size_t cell = from; cell <= to; ++cell) rises += cell == 0 || kept[cell] > kept[cell - 1];
  if (kept[top] < kLeastHeapGrowth || rises < kLeastRises) return std::nullopt;

  HeapClimb climb = {.from = grid.Start(from), .to = grid.Start(to), .top = grid.End(top)};
  if (!LastedToTheEnd(climb.span(), work_end - climb.to)) return std::nullopt;
  // Code that has filled and emptied before is just filling again.
  const bool refilling = DeepestFall(std::span(floors).first(from + 1)) > kept[top] / 2;
  if (refilling && to - from < to / 2) return std::nullopt;

  // Between cells, so that the thirds are equally long.
  const auto at_third = [&](size_t thirds) {
    const size_t cell = from + (to - from) * thirds / 3;
    const double part = static_cast<double>((to - from) * thirds % 3) / 3;
    return std::lerp(static_cast<double>(kept[cell]),
                     static_cast<double>(kept[std::min(cell + 1, to)]), part);
  };
  const Thirds gains = {at_third(1) - at_third(0), at_third(2) - at_third(1),
                        at_third(3) - at_third(2)};
  climb.settled_gain = static_cast<uint64_t>(gains.middle + gains.last);
  const uint64_t fall = DeepestFall(std::span(floors).subspan(from, top - from + 1));
  if (climb.settled_gain < std::max(kLeastHeapGrowth / 2, kLeastGainPerFall * fall) ||
      gains.middle + gains.last < kLeastDeviations * Deviation(sources, climb)) {
    return std::nullopt;
  }
  if (gains.levelling() && climb.span() >= kLeastShapedSpan) return std::nullopt;
  climb.steady = gains.steady();
  return climb;
}

}  // namespace gputrace
