#include "tools/diagnose/trends.h"

#include <algorithm>
#include <map>

#include "trace_format/gpu.h"

namespace gputrace {
namespace {

// The last half of the work is tried first, then ever less: start-up can be most of a short job.
constexpr Time kShortestShare = 16;
// Each half of the window must have this much of its gain. One burst is no trend.
constexpr double kLeastHalf = 0.2;
constexpr double kLeastTrendCount = 4;
constexpr double kLeastHeapBytes = 1 << 20;
// A high-water mark of estimates creeps up by chance, by up to about this many deviations.
constexpr double kNoiseDeviations = 3;

using Marks = std::vector<Growth::Mark>;

// The high-water marks of a site's stacks.
class MarkCurve {
 public:
  void Add(Marks marks) { parts_.push_back(std::move(marks)); }

  double At(Time time, uint64_t Growth::Mark::* field) const {
    double sum = 0;
    for (const Marks& marks : parts_) {
      const auto after = std::ranges::upper_bound(marks, time, {}, &Growth::Mark::time);
      if (after != marks.begin()) sum += Between(*std::prev(after), after, marks, time, field);
    }
    return sum;
  }

  double Gain(Time from, Time to, uint64_t Growth::Mark::* field) const {
    return std::max(At(to, field) - At(from, field), 0.0);
  }

  // Where the longest window of steady gain that ends at `end` begins.
  std::optional<Time> SteadySince(Time start, Time end, uint64_t Growth::Mark::* field,
                                  double least) const {
    for (Time share = 2; share <= kShortestShare; share *= 2) {
      const Time from = end - (end - start) / share;
      const double gain = Gain(from, end, field);
      const double early = Gain(from, from + (end - from) / 2, field);
      if (gain >= least && std::min(early, gain - early) >= kLeastHalf * gain) return from;
    }
    return std::nullopt;
  }

 private:
  // Marks are thinned, and what lay between two is taken to have come evenly. Only a step no larger
  // than a mark's usual share can be such a thinned one.
  static double Between(const Growth::Mark& before, Marks::const_iterator after, const Marks& marks,
                        Time time, uint64_t Growth::Mark::* field) {
    constexpr double kLargestThinnedShare = 1.0 / 16;
    const auto low = static_cast<double>(before.*field);
    if (after == marks.end()) return low;
    const double step = static_cast<double>((*after).*field) - low;
    if (step <= 1 || step > kLargestThinnedShare * static_cast<double>(marks.back().*field))
      return low;
    return low + step * static_cast<double>(time - before.time) /
                     static_cast<double>(after->time - before.time);
  }

  std::vector<Marks> parts_;
};

Marks MarksOf(const Growth& growth) {
  Marks marks = growth.marks();
  if (marks.empty() || marks.back().time < growth.peak().time) marks.push_back(growth.peak());
  return marks;
}

Marks MarksOf(const Series& series) {
  Marks marks;
  uint64_t high = 0;
  for (const Series::Point& point : series.points())
    marks.push_back({point.time, 0, high = std::max(high, point.high)});
  return marks;
}

double PerSecond(double gain, Time span) { return gain * kSecond / static_cast<double>(span); }

struct SiteHistory {
  std::vector<Holding> holdings;
  MarkCurve curve;
};

// By resource and site.
std::map<std::pair<std::string, std::string>, SiteHistory> Histories(const Blame& blame,
                                                                     ProcessId id) {
  const Process& process = blame.process(id);
  std::map<std::pair<std::string, std::string>, SiteHistory> sites;
  const auto site_of = [&](std::string_view resource, StackId stack) -> SiteHistory& {
    return sites[{std::string(resource), SiteKey(blame.SiteOf({id, stack}))}];
  };
  for (const auto& [resource, account] : process.accounts) {
    for (const Tally& tally : account.tallies) {
      // The tensors inside the cache tell its story.
      if (tally.inherited || tally.what == kCacheSegment) continue;
      SiteHistory& site = site_of(resource, tally.stack);
      const Growth::Mark& peak = tally.growth.peak();
      site.holdings.push_back({.process = id,
                               .stack = tally.stack,
                               .what = tally.what,
                               .amount = {peak.count, peak.bytes}});
      const bool given_back = tally.growth.drained() && !process.ending.over();
      if (resource != format::kHeap && !given_back && !blame.OriginOf(tally.stack).importing)
        site.curve.Add(MarksOf(tally.growth));
    }
  }
  for (const HeapSource& source : process.heap.sources) {
    if (!blame.OriginOf(source.stack).importing)
      site_of(format::kHeap, source.stack).curve.Add(MarksOf(source.held));
  }
  return sites;
}

}  // namespace

bool IsToldInBytes(std::string_view resource) {
  return resource == format::kHeap || resource == format::kShm || resource == format::kMapping ||
         resource == format::kTensor || resource.ends_with("-memory");
}

std::vector<Trend> TrendsOf(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  const Time start = std::max(process.start, blame.ledger().stretch.from);
  const Time end = process.work_end();
  std::vector<Trend> trends;
  for (const auto& [key, site] : Histories(blame, id)) {
    const std::string& resource = key.first;
    const bool in_bytes = IsToldInBytes(resource);
    const std::vector<Holder> holders =
        blame.Holders(resource, site.holdings, in_bytes ? Order::kByBytes : Order::kByCount);
    if (holders.empty()) continue;
    Trend& trend = trends.emplace_back(Trend{holders[0], in_bytes});
    const auto noise = static_cast<double>(process.heap.Noise(trend.holder.amount.bytes));
    const auto from =
        resource == format::kHeap
            ? site.curve.SteadySince(start, end, &Growth::Mark::bytes,
                                     std::max(kLeastHeapBytes, kNoiseDeviations * noise))
            : site.curve.SteadySince(start, end, &Growth::Mark::count, kLeastTrendCount);
    if (!from) continue;
    trend.count_per_second =
        PerSecond(site.curve.Gain(*from, end, &Growth::Mark::count), end - *from);
    trend.bytes_per_second =
        PerSecond(site.curve.Gain(*from, end, &Growth::Mark::bytes), end - *from);
  }
  return trends;
}

double RateOf(const Series& series) {
  if (series.empty()) return 0;
  MarkCurve curve;
  curve.Add(MarksOf(series));
  const Time end = series.points().back().time;
  const auto from =
      curve.SteadySince(series.points()[0].time, end, &Growth::Mark::bytes, kLeastHeapBytes);
  return from ? PerSecond(curve.Gain(*from, end, &Growth::Mark::bytes), end - *from) : 0;
}

}  // namespace gputrace
