#include "tools/ledger/course.h"

#include <bit>

#include "tools/ledger/history_coding.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// At least half are in use, which is enough to tell the shape of a climb.
constexpr uint32_t kCourseCells = 128;

}  // namespace

void Course::Widen() {
  Track halved;
  for (const Track::Step& step : earlier_.steps()) {
    for (const uint32_t cell : {step.cell / 2, (step.cell + 1) / 2}) {
      const Amount first = earlier_.At(2 * cell);
      const Amount second = earlier_.At(2 * cell + 1);
      halved.Set(cell, {std::min(first.count, second.count), std::min(first.bytes, second.bytes)});
    }
  }
  earlier_ = std::move(halved);
  width_ *= 2;
}

void Course::MoveTo(Time time) {
  if (start_ < 0) {
    start_ = time;
  } else {
    earlier_.Set(cell_, floor_);
    earlier_.Set(cell_ + 1, last_.amount);
    while ((time - start_) / width_ >= kCourseCells) Widen();
    cell_ = static_cast<uint32_t>((time - start_) / width_);
    floor_ = earlier_.At(cell_);
  }
  cell_end_ = start_ + (cell_ + 1) * width_;
}

std::vector<Course::Floor> Course::Floors() const {
  if (start_ < 0) return {};
  std::vector<Floor> floors;
  for (const auto& [cell, amount] : earlier_.steps()) {
    if (cell < cell_) floors.push_back({start_ + cell * width_, amount});
  }
  floors.push_back({start_ + cell_ * width_, floor_});
  floors.push_back(last_);
  return floors;
}

Amount Course::At(Time time) const {
  if (start_ < 0 || time < start_) return {};
  if (time >= last_.time) return last_.amount;
  const auto cell = static_cast<uint32_t>((time - start_) / width_);
  return cell < cell_ ? earlier_.At(cell) : floor_;
}

Amount Course::Highest() const {
  Amount most;
  for (const Floor& floor : Floors()) most = Most(most, floor.amount);
  return most;
}

Course Course::Between(Time from, Time to) const {
  const Amount base = At(from);
  Course part;
  for (const auto& [time, amount] : Floors()) {
    if (time > from && time <= to)
      part.Add(time, {Less(amount.count, base.count), Less(amount.bytes, base.bytes)});
  }
  return part;
}

std::string Course::Save(Time now) const {
  if (start_ < 0) return {};
  HistoryWriter out(now);
  out.Number(std::countr_zero(static_cast<uint64_t>(width_)));
  out.Earlier(last_.time);
  out.Earlier(start_);
  for (const Amount& amount : {floor_, last_.amount}) {
    out.Number(amount.count);
    out.Number(amount.bytes);
  }
  return out.Take() + earlier_.Save();
}

Course Course::Restore(std::string_view saved, Time now) {
  constexpr uint64_t kMostDoublings = 54;  // The cells then last seventy years.
  if (saved.empty()) return {};
  HistoryReader in(saved, now);
  Course course;
  course.width_ = Time{1} << std::min(in.Number(), kMostDoublings);
  course.last_.time = in.Earlier();
  course.start_ = in.Earlier();
  course.floor_ = {in.Number(), in.Number()};
  course.last_.amount = {in.Number(), in.Number()};
  course.earlier_ = Track::Restore(in.rest());
  const Time cell = (course.last_.time - course.start_) / course.width_;
  if (cell >= kCourseCells) return {};
  course.cell_ = static_cast<uint32_t>(cell);
  course.cell_end_ = course.start_ + (cell + 1) * course.width_;
  return course;
}

HighWaterMarks RestoreHighWaterMarks(std::string_view saved, Time now, Time until) {
  HistoryReader in(saved, now);
  const uint64_t state = in.Number();
  const Time first_cycle = (state & 2) != 0 ? in.Age() : INT64_MAX;
  const Time drained = (state & 1) != 0 ? in.Age() : INT64_MAX;
  std::vector<Course::Floor> marks;
  do {
    marks.push_back({in.Earlier(), {in.Number(), in.Number()}});
  } while (!in.done());
  const Course::Floor peak = marks.front();
  const Time began = marks.back().time;
  // Of earlier climbs it is only known that they were given back before this one began.
  if (first_cycle < began) marks.insert(marks.end(), {{began, {}}, {first_cycle, peak.amount}});
  std::ranges::reverse(marks);
  if (drained >= peak.time) marks.push_back({drained, {}});
  HighWaterMarks restored = {.peak = peak.amount};
  for (const auto& [time, amount] : marks) {
    if (time < until && peak.amount.count != 0) restored.course.Add(time, amount);
  }
  return restored;
}

}  // namespace gputrace
