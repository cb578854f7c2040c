#include "tools/monitor/look_pace.h"

#include <algorithm>

#include "tools/ledger/time.h"

namespace gputrace {
namespace {

// The least of so many samples is past most of a step's activations.
constexpr size_t kSamplesInFloor = 3;
constexpr uint64_t kQuarter = 4;
constexpr uint64_t kBetweenChecks = kSecond;

// With the least gain that could be a leak. The counts are a little under the judge's, since
// a floor trails.
constexpr std::array<std::pair<uint64_t Gauges::*, uint64_t>, 5> kGauges = {{
    {&Gauges::memory, 16 << 20},
    {&Gauges::gpu_memory, 16 << 20},
    {&Gauges::fds, 12},
    {&Gauges::threads, 12},
    {&Gauges::children, 12},
}};

}  // namespace

void LookPace::Add(const Gauges& sample) {
  if (recent_.empty() && forked_) checked_ = sample;
  if (recent_.empty()) checked_.gpu_memory = sample.gpu_memory;  // It may be that of others.
  if (recent_.size() == kSamplesInFloor) recent_.pop_front();
  recent_.push_back(sample);
}

Gauges LookPace::Floor() const {
  Gauges floor = recent_.empty() ? Gauges() : recent_.back();
  for (const Gauges& sample : recent_) {
    for (const auto& [gauge, least] : kGauges) floor.*gauge = std::min(floor.*gauge, sample.*gauge);
  }
  return floor;
}

bool LookPace::Exceeds(const Gauges& gauges, bool by_a_quarter) const {
  return std::ranges::any_of(kGauges, [&](const auto& row) {
    const uint64_t before = checked_.*row.first;
    return gauges.*row.first >= before + std::max(row.second, by_a_quarter ? before / kQuarter : 0);
  });
}

bool LookPace::IsDue(uint64_t now) const {
  if (now < checked_at_ + kBetweenChecks) return false;
  const bool older = now - checked_at_ >= (checked_at_ - born_) / kQuarter;
  return Exceeds(Floor(), !older);
}

bool LookPace::HasGained(bool importing) const {
  if (recent_.empty()) return false;
  Gauges latest = recent_.back();
  if (importing && latest.memory < 2 * checked_.memory) latest.memory = 0;
  return Exceeds(latest, false);
}

void LookPace::NoteChecked(uint64_t now) {
  checked_at_ = now;
  const Gauges floor = Floor();
  for (const auto& [gauge, least] : kGauges)
    checked_.*gauge = std::max(checked_.*gauge, floor.*gauge);
}

}  // namespace gputrace
