#include "tools/ledger/history.h"

#include <algorithm>
#include <array>

#include "tools/ledger/history_coding.h"

namespace gputrace {
namespace {

// A few KiB in a checkpoint. A strand that grows or is steady takes from one step to kCells.
constexpr size_t kStepsKept = 2048;
constexpr size_t kStrandsKept = 128;
// Less would not show in a chart.
constexpr uint64_t kLeastShare = 2000;
constexpr uint64_t kMostHistoryDoublings = 32;  // Thirty-five years.

Amount MostOf(const Track& track) {
  Amount most;
  for (const auto& [cell, amount] : track.steps()) most = Most(most, amount);
  return most;
}

double Share(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
}

}  // namespace

void Track::Set(uint32_t cell, Amount amount) {
  if (!steps_.empty() && steps_.back().cell >= cell) {
    cell = steps_.back().cell;
    steps_.pop_back();
  }
  const Amount before = steps_.empty() ? Amount() : steps_.back().amount;
  if (before.count != amount.count || before.bytes != amount.bytes)
    steps_.push_back({cell, amount});
}

Amount Track::At(uint32_t cell) const {
  const auto after = std::ranges::upper_bound(steps_, cell, {}, &Step::cell);
  return after == steps_.begin() ? Amount() : std::prev(after)->amount;
}

std::string Track::Save() const {
  HistoryWriter out(0);
  Step before;
  for (const Step& step : steps_) {
    out.Number(step.cell - before.cell);
    out.Number(format::Zigzag(step.amount.count - before.amount.count));
    out.Number(format::Zigzag(step.amount.bytes - before.amount.bytes));
    before = step;
  }
  return out.Take();
}

Track Track::Restore(std::string_view saved) {
  HistoryReader in(saved, 0);
  Track track;
  for (Step step; !in.done(); track.Set(step.cell, step.amount)) {
    step.cell += std::min<uint64_t>(in.Number(), History::kCells - step.cell);
    step.amount.count += format::Unzigzag(in.Number());
    step.amount.bytes += format::Unzigzag(in.Number());
  }
  return track;
}

uint32_t History::Chart::Highest(Time from, Time to) const {
  const auto cell_at = [&](Time time) {
    return static_cast<uint32_t>(std::clamp<Time>((time - start) / width, 0, last_cell));
  };
  uint32_t highest = cell_at(from);
  for (uint32_t cell = highest + 1; cell <= cell_at(to - 1); ++cell) {
    if (!Exceeds(total.At(highest), total.At(cell), by_bytes)) highest = cell;
  }
  return highest;
}

History::StrandId History::Add(StackId stack, What what) {
  const auto id = static_cast<StrandId>(levels_.size());
  levels_.emplace_back();
  chart_.strands.push_back({id, stack, what});
  return id;
}

void History::EndCell() {
  chart_.total.Set(chart_.last_cell, high_);
  for (const StrandId id : changed_) {
    const Level& level = levels_[id];
    chart_.strands[id].track.Set(chart_.last_cell,
                                 level.highs_seen == highs_ ? level.at_high : level.live);
  }
}

// It begins at what is held. A strand that its track has caught up with needs no more visits.
void History::BeginCell() {
  std::erase_if(changed_, [&](StrandId id) {
    Level& level = levels_[id];
    const Amount noted = chart_.strands[id].track.At(kCells);
    level.changed = noted.count != level.live.count || noted.bytes != level.live.bytes;
    return !level.changed;
  });
  high_ = live_;
  ++highs_;
}

// The current cell goes on from the moment that its tracks have.
void History::Resume() {
  high_ = chart_.total.At(chart_.last_cell);
  for (Strand& strand : chart_.strands) {
    Notice(strand.id);
    levels_[strand.id].at_high = strand.track.At(chart_.last_cell);
  }
  cell_end_ = chart_.start + (chart_.last_cell + 1) * chart_.width;
}

// Makes one cell of every two, with the moment of the higher.
void History::Widen() {
  std::array<uint32_t, kCells / 2> kept = {};
  const uint32_t last = chart_.last_cell;
  EndCell();
  for (uint32_t cell = 0; cell <= last; cell += 2) {
    const Track& total = chart_.total;
    const bool later = cell < last && Exceeds(total.At(cell + 1), total.At(cell), chart_.by_bytes);
    kept[cell / 2] = later ? cell + 1 : cell;
  }
  const auto halve = [&](Track& track) {
    Track halved;
    for (const auto& [cell, amount] : track.steps()) {
      if (cell > kept[last / 2]) break;
      halved.Set(cell / 2 + (cell > kept[cell / 2] ? 1 : 0), amount);
    }
    track = std::move(halved);
  };
  halve(chart_.total);
  for (Strand& strand : chart_.strands) halve(strand.track);
  chart_.width *= 2;
  chart_.last_cell /= 2;
  Resume();
}

void History::MoveTo(Time time) {
  if (chart_.start < 0) chart_.start = time;
  while ((time - chart_.start) / chart_.width >= kCells) Widen();
  const auto cell = static_cast<uint32_t>((time - chart_.start) / chart_.width);
  // The first cell in which nothing happened stands for the rest of them.
  for (const uint32_t next : {chart_.last_cell + 1, cell}) {
    if (next > cell || next <= chart_.last_cell) continue;
    EndCell();
    BeginCell();
    chart_.last_cell = next;
  }
  cell_end_ = chart_.start + (chart_.last_cell + 1) * chart_.width;
}

void History::Restart(Time now) {
  chart_.start = now;
  chart_.width = kMillisecond;
  chart_.last_cell = 0;
  chart_.partial = true;
  chart_.total = {};
  chart_.total.Set(0, live_);
  for (Strand& strand : chart_.strands) {
    strand.track = {};
    strand.track.Set(0, levels_[strand.id].live);
  }
  Resume();
}

void History::Restore(std::string_view saved, Time now) {
  HistoryReader in(saved, now);
  const uint64_t state = in.Number();
  chart_.width = kMillisecond << std::min(state / 4, kMostHistoryDoublings);
  chart_.partial = (state & 2) != 0;
  chart_.by_bytes = (state & 1) != 0;
  chart_.start = in.Age();
  chart_.last_cell = std::min<uint64_t>(in.Number(), kCells - 1);
  chart_.total = Track::Restore(in.rest());
  for (Strand& strand : chart_.strands) strand.track = {};
  Resume();
}

void History::Restore(StrandId id, std::string_view saved) {
  chart_.strands[id].track = Track::Restore(saved);
  Notice(id);
  levels_[id].at_high = chart_.strands[id].track.At(chart_.last_cell);
}

void History::Hold(StrandId id, Amount amount) {
  for (Amount* sum : {&levels_[id].live, &live_})
    *sum = {sum->count + amount.count, sum->bytes + amount.bytes};
}

void History::Restore(Chart chart) {
  const bool closed = levels_.empty();
  chart.width = std::clamp(chart.width, kMillisecond, kMillisecond << kMostHistoryDoublings);
  chart.last_cell = std::min(chart.last_cell, closed ? kCells : kCells - 1);
  if (!closed) {
    for (Strand& strand : std::exchange(chart.strands, std::move(chart_.strands))) {
      if (strand.id < chart.strands.size())
        chart.strands[strand.id].track = std::move(strand.track);
    }
  }
  chart_ = std::move(chart);
  if (!closed && chart_.start >= 0) Resume();
}

void History::Prune() {
  const Amount most = MostOf(chart_.total);
  std::vector<std::pair<double, Strand*>> shares;
  for (Strand& strand : chart_.strands) {
    const Amount own = MostOf(strand.track);
    const double share = std::max(Share(own.count, most.count), Share(own.bytes, most.bytes));
    if (share * kLeastShare >= 1) shares.emplace_back(share, &strand);
  }
  std::ranges::stable_sort(shares, std::greater(), [](const auto& entry) { return entry.first; });
  std::vector<Strand> kept;
  size_t steps = 0;
  for (const auto& [share, strand] : shares) {
    if (kept.size() == kStrandsKept || steps + strand->track.steps().size() > kStepsKept) continue;
    steps += strand->track.steps().size();
    kept.push_back(std::move(*strand));
  }
  chart_.strands = std::move(kept);
}

History::Chart History::SoFar() const {
  History copy = *this;
  copy.EndCell();
  copy.Prune();
  return std::move(copy.chart_);
}

void History::Close() {
  if (levels_.empty()) return;
  EndCell();
  BeginCell();
  ++chart_.last_cell;
  EndCell();
  Prune();
  levels_ = std::vector<Level>();
  changed_ = std::vector<StrandId>();
}

}  // namespace gputrace
