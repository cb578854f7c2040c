#include "tools/diagnose/growth/trends.h"

#include <algorithm>
#include <map>

#include "tools/diagnose/growth/work.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// A trend shows sooner than a finding does.
constexpr uint64_t kEarlyShare = 16;

struct SiteHistory {
  std::vector<Holding> holdings;
  std::vector<Floors> counts;
  std::vector<Floors> bytes;
};

// By resource and site.
std::map<std::pair<ResourceId, std::string>, SiteHistory> Histories(const Blame& blame,
                                                                    ProcessId id) {
  const Process& process = blame.process(id);
  std::map<std::pair<ResourceId, std::string>, SiteHistory> sites;
  const auto site_of = [&](ResourceId resource, StackId stack) -> SiteHistory& {
    return sites[{resource, SiteKey(blame.SiteOf({id, stack}))}];
  };
  for (const auto& [resource, account] : AccountsOf(process)) {
    for (const Tally& tally : account.tallies) {
      if (tally.inherited || tally.what == kCacheSegment) continue;
      SiteHistory& site = site_of(resource, tally.stack);
      site.holdings.push_back(
          {.process = id, .stack = tally.stack, .what = tally.what, .amount = tally.peak});
      if (IsBeneathNotice(blame, tally)) continue;
      site.counts.push_back(FloorsOf(tally, Order::kByCount));
      site.bytes.push_back(FloorsOf(tally, Order::kByBytes));
    }
  }
  for (const HeapSource& source : process.heap.sources) {
    if (!blame.OriginOf(source.stack).importing)
      site_of(resources::kHeap, source.stack).bytes.push_back(source.held.floors());
  }
  return sites;
}

double PerSecond(const Floors& floors, const Growth& growth) {
  return static_cast<double>(Less(FloorAt(floors, growth.to), FloorAt(floors, growth.from))) *
         kSecond / static_cast<double>(growth.span());
}

}  // namespace

std::vector<Trend> TrendsOf(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  const Work work = WorkOf(blame, id);
  std::vector<Trend> trends;
  for (const auto& [key, site] : Histories(blame, id)) {
    const ResourceId resource = key.first;
    const std::vector<Holder> holders = blame.Holders(
        resource, site.holdings, resource->in_bytes() ? Order::kByBytes : Order::kByCount);
    if (holders.empty()) continue;
    Trend& trend = trends.emplace_back(Trend{holders[0], resource->in_bytes()});
    const Floors counts = SumOf(site.counts);
    const Floors bytes = SumOf(site.bytes);
    const Amount least = resource->least_growth;
    Growth growth;
    if (least.count != 0) growth = JudgeGrowth(counts, work, least.count / kEarlyShare + 1);
    if (least.bytes != 0 && !growth.lasting()) {
      const uint64_t noise = resource == resources::kHeap ? process.heap.LeastSureGain() : 0;
      growth = JudgeGrowth(bytes, work, std::max(least.bytes / kEarlyShare, noise));
    }
    if (!growth.lasting() || (growth.given_back && !process.ending.over())) continue;
    trend.count_per_second = PerSecond(counts, growth);
    trend.bytes_per_second = PerSecond(bytes, growth);
  }
  return trends;
}

double RateOf(const Series& series) {
  if (series.empty()) return 0;
  const Floors floors = SampledFloors(series);
  const Growth growth = JudgeGrowth(floors, {floors.front().time, floors.back().time},
                                    resources::kHeap->least_growth.bytes / kEarlyShare);
  return growth.lasting() && !growth.given_back ? PerSecond(floors, growth) : 0;
}

}  // namespace gputrace
