#include "tools/replay/mark_table.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "absl/strings/ascii.h"
#include "tools/replay/bounds.h"

namespace gputrace {
namespace {

// Enough to fit a rate to, and small in a checkpoint.
constexpr size_t kUsualDetail = 64;
// A job has a handful. More come from names with an id in them.
constexpr size_t kMostSeries = 64;
constexpr size_t kFrequentSeriesKept = 16;
constexpr size_t kRecentSeriesKept = 16;
// Of one series. More were never ended, or are too many tasks to name.
constexpr size_t kMostOpen = 256;
// Thinning waits for this many more, so that its cost is spread.
constexpr size_t kLeastBatch = 256;

bool IsLetter(char c) { return absl::ascii_isalpha(c) || static_cast<uint8_t>(c) >= 0x80; }

bool AnyWithin(const std::vector<Time>& moments, Time from, Time to) {
  const auto first = std::ranges::lower_bound(moments, from);
  return first != moments.end() && *first <= to;
}

// "epoch" for "epoch 3" and "epoch 3/10"; "epoch N step N" for "epoch 3 step 7".
void UnitOf(std::string_view name, std::string& unit) {
  unit.clear();
  size_t lead = std::string::npos;  // Where the first number stands.
  bool words_follow = false;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!absl::ascii_isdigit(name[i])) {
      unit += name[i];
      words_follow |= lead != std::string::npos && IsLetter(name[i]);
    } else if (i == 0 || !absl::ascii_isdigit(name[i - 1])) {
      lead = std::min(lead, unit.size());
      unit += 'N';
    }
  }
  if (lead == std::string::npos || words_follow) return;
  while (lead > 0 && !IsLetter(unit[lead - 1])) --lead;
  unit.resize(lead);
}

}  // namespace

void MarkTable::Add(uint64_t tid, const format::Mark& record) {
  Append(record.name.text, {.ordinal = record.ordinal, .time = now_, .end = now_, .thread = tid});
}

void MarkTable::Add(uint64_t tid, const format::ScopeBegin& record) {
  if (record.scope == 0) return;
  Append(record.name.text, {.ordinal = record.ordinal,
                            .time = now_,
                            .end = Occurrence::kOpen,
                            .thread = tid,
                            .scope = record.scope,
                            .suspends = record.suspends != 0});
}

void MarkTable::Add(uint64_t /*tid*/, const format::ScopeEnd& record) {
  const auto open = open_.extract(record.scope);
  if (!open) return;
  const auto latest_first = std::views::reverse(all()[open.mapped()].kept);
  const auto found = std::ranges::find(latest_first, record.scope, &Occurrence::scope);
  if (found == latest_first.end()) return;
  found->end = now_;
  found->raised = record.raised != 0;
}

void MarkTable::Append(std::string_view name, Occurrence occurrence) {
  // A checkpoint's are already thinned, for failures of which it may only tell later.
  const bool fresh = occurrence.ordinal == 0;
  if (fresh && all().size() >= std::max(kMostSeries, 2 * series_after_drop_)) DropRareSeries();
  occurrence.name = name.substr(0, format::kMaxMarkSize);
  UnitOf(occurrence.name, unit_);
  const bool of_scopes = occurrence.scope != 0;
  const auto [entry, added] = indexes_[of_scopes].try_emplace(unit_, all().size());
  const size_t index = entry->second;
  if (added) {
    all().push_back({unit_, of_scopes});
    thinned_sizes_.push_back(0);
  }
  MarkSeries& series = all()[index];
  occurrence.ordinal =
      std::max(std::min(occurrence.ordinal, kLastOrdinal), added ? 1 : series.count() + 1);
  if (of_scopes) open_[occurrence.scope] = index;
  series.kept.push_back(std::move(occurrence));

  const size_t batch = std::max({kLeastBatch, thinned_sizes_[index],
                                 (ledger_.processes.size() + ledger_.failures.size()) / 8});
  if (!fresh || series.kept.size() < thinned_sizes_[index] + batch) return;
  Thin(series, Moments());
  thinned_sizes_[index] = series.kept.size();
}

size_t MarkTable::Detail() const {
  if (detail_ <= kUsualDetail) return kUsualDetail;
  const auto sharing = std::ranges::count_if(
      ledger_.processes, [](const Process& process) { return !process.marks.empty(); });
  return std::max(kUsualDetail, detail_ / sharing);
}

// The times whose phase a finding may ask for, in order. A worker's is also its ancestors'.
std::vector<Time> MarkTable::Moments() const {
  const auto concerns = [&](std::optional<ProcessId> id) {
    while (id && *id > id_) id = ledger_.processes[*id].parent;
    return id == id_;
  };
  std::vector<Time> moments;
  for (const Failure& failure : ledger_.failures | std::views::drop(first_failure_)) {
    if (concerns(failure.process)) moments.push_back(failure.time);
  }
  for (ProcessId id = id_; id < ledger_.processes.size(); ++id) {
    if (!concerns(id)) continue;
    const Process& process = ledger_.processes[id];
    if (process.ending.failed()) moments.push_back(process.ending.time);
    for (const Misuse& misuse : process.misuses) moments.push_back(misuse.time);
  }
  std::ranges::sort(moments);
  return moments;
}

void MarkTable::Thin(MarkSeries& series, const std::vector<Time>& moments) {
  const uint64_t count = series.count();
  const size_t detail = Detail();
  while ((count - 1) / series.stride >= detail) series.stride *= 2;
  std::vector<Occurrence>& kept = series.kept;
  std::vector<bool> wanted(kept.size());
  size_t open = 0;
  for (size_t i = kept.size(); i-- > 0;) {
    const Occurrence& at = kept[i];
    const bool lasting = at.end == Occurrence::kOpen || AnyWithin(moments, at.time, at.end);
    // A pair with none between them shows that the first was the last before the moment.
    const bool pair = i > 0 && kept[i - 1].ordinal + 1 == at.ordinal &&
                      AnyWithin(moments, kept[i - 1].time, at.time);
    if (pair) wanted[i - 1] = true;
    wanted[i] = wanted[i] || pair || (lasting && ++open <= kMostOpen) ||
                (at.ordinal - 1) % series.stride == 0 || count - at.ordinal < detail / 4;
  }
  size_t size = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (wanted[i]) {
      std::swap(kept[size++], kept[i]);
    } else if (kept[i].end == Occurrence::kOpen) {
      open_.erase(kept[i].scope);
    }
  }
  kept.resize(size);
}

// Leaves the most frequent, the latest, and those that tell of a failure or of what is open.
void MarkTable::DropRareSeries() {
  std::vector<MarkSeries>& series = all();
  std::vector<bool> wanted(series.size());
  const auto want_top = [&](size_t most, const auto& score) {
    std::vector<size_t> order(series.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return score(series[i]); });
    for (const size_t i : order | std::views::take(most)) wanted[i] = true;
  };
  want_top(kFrequentSeriesKept, [](const MarkSeries& of) { return of.count(); });
  std::vector<Time> moments = Moments();
  moments.push_back(now_);
  for (const Time moment : moments) {
    want_top(moment == now_ ? kRecentSeriesKept : 4, [&](const MarkSeries& of) {
      const auto after = std::ranges::upper_bound(of.kept, moment, {}, &Occurrence::time);
      if (after == of.kept.begin()) return Time{-1};
      return std::prev(after)->end > moment ? Occurrence::kOpen : std::prev(after)->time;
    });
  }
  std::vector<MarkSeries> left;
  for (size_t i = 0; i < series.size(); ++i) {
    if (wanted[i]) left.push_back(std::move(series[i]));
  }
  series = std::move(left);
  series_after_drop_ = series.size();
  Reindex();
}

void MarkTable::Reindex() {
  for (auto& index : indexes_) index.clear();
  open_.clear();
  thinned_sizes_.assign(all().size(), 0);
  for (size_t i = 0; i < all().size(); ++i) {
    indexes_[all()[i].of_scopes][all()[i].unit] = i;
    for (const Occurrence& at : all()[i].kept) {
      if (at.end == Occurrence::kOpen) open_[at.scope] = i;
    }
  }
}

// The marks themselves are the ledger's.
void MarkTable::Transfer(Archive& a) {
  a(series_after_drop_);
  if (a.loading()) Reindex();
}

void MarkTable::ThinAll() {
  if (all().empty()) return;
  const std::vector<Time> moments = Moments();
  for (MarkSeries& series : all()) {
    Thin(series, moments);
    series.kept.shrink_to_fit();
  }
}

}  // namespace gputrace
