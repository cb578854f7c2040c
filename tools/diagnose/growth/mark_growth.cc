// A finding's growth, measured by the program's marks or steps, and not by the clock.
#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/marks.h"
#include "tools/diagnose/steps.h"
#include "tools/ledger/live_holdings.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Two turns show that it recurs.
constexpr size_t kLeastMarks = 3;
// A series measures growth only if it ran for most of it, and explains nearly all of its variance.
constexpr double kLeastCover = 0.5;
constexpr double kLeastFit = 0.9;
constexpr size_t kMostUnits = 2;

struct MarkedClimb {
  ProcessId process = 0;
  ResourceId resource;
  bool in_bytes = false;
  Time from = INT64_MAX;
  Time to = 0;
  std::function<double(Time)> held;
};

// The floors of the holder's line, where it is counted exactly.
std::optional<MarkedClimb> ClimbOf(const Blame& blame, const Holder& holder) {
  const Account* account = FindAccount(blame.process(holder.process), holder.resource);
  if (account == nullptr) return std::nullopt;
  MarkedClimb climb = {holder.process, holder.resource,
                       holder.resource->in_bytes() && holder.amount.bytes != 0};
  std::vector<Floors> parts;
  for (const Tally& tally : account->tallies) {
    if (!tally.inherited && tally.what == holder.what &&
        SiteKey(blame.SiteOf({holder.process, tally.stack})) == SiteKey(holder.site))
      parts.push_back(FloorsOf(tally, climb.in_bytes ? Order::kByBytes : Order::kByCount));
  }
  Floors floors = SumOf(parts);
  if (floors.empty()) return std::nullopt;
  climb.from = floors.front().time;
  climb.to = std::ranges::max(floors, {}, &Level::amount).time;
  climb.held = [floors = std::move(floors), to = climb.to](Time time) {
    return static_cast<double>(FloorAt(floors, std::min(time, to)));
  };
  return climb;
}

// Host memory is sampled, and only its rate is known.
MarkedClimb ClimbOf(const Forecast& forecast, ProcessId id) {
  const Time from = forecast.measured_until - forecast.measured_over;
  return {id,
          forecast.resource,
          true,
          from,
          forecast.measured_until,
          [from, rate = forecast.per_second](Time time) {
            return rate * static_cast<double>(time - from) / kSecond;
          }};
}

// The least-squares slope of what was held against the number of marks so far.
std::optional<double> Slope(const MarkedClimb& climb, const MarkSeries& series) {
  std::vector<const Occurrence*> within;
  for (const Occurrence& at : series.kept) {
    if (at.time >= climb.from && at.time <= climb.to && (at.ordinal - 1) % series.stride == 0)
      within.push_back(&at);
  }
  if (within.size() < kLeastMarks) return std::nullopt;
  std::vector<std::pair<double, double>> points;
  double mean_x = 0;
  double mean_y = 0;
  for (const Occurrence* at : within) {
    const auto [x, y] = points.emplace_back(at->ordinal, climb.held(at->time));
    mean_x += x / static_cast<double>(within.size());
    mean_y += y / static_cast<double>(within.size());
  }
  const double covered = points.back().second - points.front().second;
  if (covered < kLeastCover * (climb.held(climb.to + 1) - climb.held(climb.from)))
    return std::nullopt;
  double xx = 0;
  double xy = 0;
  double yy = 0;
  for (const auto& [x, y] : points) {
    xx += (x - mean_x) * (x - mean_x);
    xy += (x - mean_x) * (y - mean_y);
    yy += (y - mean_y) * (y - mean_y);
  }
  return xy > 0 && xy * xy >= kLeastFit * xx * yy ? std::optional(xy / xx) : std::nullopt;
}

// By the marks of the process, or else of its nearest ancestor that has any that fit. Of many
// series, the rarest and the most frequent.
std::vector<GrowthPerMark> Measure(const Ledger& ledger, const MarkedClimb& climb) {
  std::vector<GrowthPerMark> rates;
  for (std::optional<ProcessId> id = climb.process; id && rates.empty();
       id = ledger.processes[*id].parent) {
    std::vector<const MarkSeries*> all;
    for (const MarkSeries& series : ledger.processes[*id].marks) all.push_back(&series);
    // Among those that keep step with each other, a mark speaks for a scope and an earlier one for
    // a later.
    std::ranges::stable_sort(all, {}, [](const MarkSeries* series) {
      return std::pair(series->of_scopes, series->kept[0].time);
    });
    for (const MarkSeries* series : all) {
      const auto slope = Slope(climb, *series);
      const auto alike = [&](const GrowthPerMark& known) {
        return std::max(known.amount, *slope) < 1.5 * std::min(known.amount, *slope);
      };
      if (!slope || std::ranges::any_of(rates, alike)) continue;
      rates.push_back({!series->unit.empty() ? series->unit
                       : series->of_scopes   ? "scope"
                                             : "mark",
                       climb.resource, climb.in_bytes, *slope});
    }
  }
  std::ranges::stable_sort(rates, std::greater(), &GrowthPerMark::amount);
  if (rates.size() > kMostUnits) rates.erase(rates.begin() + 1, rates.end() - 1);
  return rates;
}

std::vector<GrowthPerMark> MeasureBySteps(const Ledger& ledger, const MarkedClimb& climb) {
  for (std::optional<ProcessId> id = climb.process; id; id = ledger.processes[*id].parent) {
    const auto steps = UnmarkedSteps(ledger.processes[*id]);
    if (const auto slope = steps ? Slope(climb, *steps) : std::nullopt)
      return {{steps->unit, climb.resource, climb.in_bytes, *slope}};
  }
  return {};
}

double TwoDigits(double value) {
  const double unit = std::pow(10, std::floor(std::log10(value)) - 1);
  return std::round(value / unit) * unit;
}

std::string Describe(const GrowthPerMark& rate) {
  constexpr double kLargest = 1e18;
  const double amount = std::clamp(rate.amount, 1 / kLargest, kLargest);
  if (rate.in_bytes && amount >= 1) {
    const double scale = std::pow(1024, std::floor(std::log(amount * 1.03) / std::log(1024)));
    return fmt::format("{} per {}", Bytes(std::llround(TwoDigits(amount / scale) * scale)),
                       rate.per);
  }
  const std::string_view what = rate.in_bytes                 ? "byte"
                                : rate.resource->noun.empty() ? rate.resource->name
                                                              : rate.resource->noun;
  if (amount < 0.45) {
    return fmt::format("1 {} every {}", what, Count(std::llround(TwoDigits(1 / amount)), rate.per));
  }
  const double shown = amount < 0.995 && amount > 0.95 ? 1 : TwoDigits(amount);
  if (std::abs(shown - std::round(shown)) < 0.01)
    return fmt::format("{} per {}", Count(std::llround(shown), what), rate.per);
  return fmt::format("{:.2g} {} per {}", shown, Plural(what), rate.per);
}

}  // namespace

void AddGrowthPerMark(const Blame& blame, Finding& finding) {
  std::optional<MarkedClimb> climb;
  // A limit that was met may have been a leak's. A burst crosses no marks.
  if (!finding.holders.empty() && finding.cause->piles_up) {
    climb = ClimbOf(blame, finding.holders[0]);
  } else if (finding.forecast && finding.forecast->measured_until != 0) {
    climb = ClimbOf(*finding.forecast, finding.holders.empty() ? *finding.processes.begin()
                                                               : finding.holders[0].process);
  }
  if (!climb) return;
  finding.growth_per = Measure(blame.ledger(), *climb);
  // A full GPU has told of its steps already.
  if (finding.growth_per.empty() && !finding.step)
    finding.growth_per = MeasureBySteps(blame.ledger(), *climb);
  std::vector<std::string> parts;
  for (const GrowthPerMark& rate : finding.growth_per) parts.push_back(Describe(rate));
  if (!parts.empty())
    finding.evidence.push_back(
        {fmt::format("It grew by about {}.", absl::StrJoin(parts, ", or "))});
}

}  // namespace gputrace
