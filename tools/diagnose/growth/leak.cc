#include "tools/diagnose/growth/leak.h"

#include <algorithm>

#include "tools/diagnose/growth/lines.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/suppressions.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// Floors trail a climb by a cell or two, which is less than this share of it.
constexpr uint64_t kLagShare = 8;

Amount Plus(Amount a, Amount b) { return {a.count + b.count, a.bytes + b.bytes}; }

// What was given back before the work ended is known exactly only by its peak.
Amount HeldAtTop(const Tally& tally, const Growth& growth, Order unit) {
  const Amount floor = tally.course.At(growth.top);
  const uint64_t lag = Weight(floor, unit) / kLagShare + 1;
  const bool exact = growth.given_back && Weight(tally.peak, unit) <= Weight(floor, unit) + lag;
  return exact ? tally.peak : floor;
}

Time EndOf(const Blame& blame, ProcessId id) {
  const Ending& ending = blame.process(blame.ledger().LastImage(id)).ending;
  return ending.over() ? ending.time : INT64_MAX;
}

class LeakSearch {
 public:
  LeakSearch(const Blame& blame, ProcessId id) : blame_(blame), id_(id) {}

  void InAccount(ResourceId resource, const Account& account) {
    for (const Order unit : {Order::kByCount, Order::kByBytes}) {
      const uint64_t least = Weight(resource->least_growth, unit);
      if (least == 0 || Weight(account.peak, unit) < least) continue;
      // What a suppression covers is kept apart from what else the same line leaks.
      std::map<std::optional<size_t>, std::vector<const Tally*>> by_rule;
      for (const Tally& tally : account.tallies) {
        if (IsSuspect(tally)) by_rule[RuleFor(blame_, {id_, tally.stack})].push_back(&tally);
      }
      for (const auto& [rule, tallies] : by_rule) Among(resource, tallies, unit, least);
    }
  }

  void InChildren(const std::vector<ProcessId>& children) {
    const uint64_t least = resources::kProcesses->least_growth.count;
    if (children.size() < least) return;
    std::vector<Strand> strands;
    for (const ProcessId child : children) {
      const Process& process = blame_.process(child);
      const Time start = std::max(process.start, blame_.ledger().stretch.from);
      strands.push_back(
          {LineOf(process.started_by), {{start, 1}, {std::max(start, EndOf(blame_, child)), 0}}});
    }
    for (const auto& [growth, gained] : FindGrowingLines(strands, work(), least)) {
      Leak leak = {.resource = resources::kProcesses, .gain = {growth.gain}};
      for (const size_t i : gained) {
        leak.holdings.push_back({.process = id_,
                                 .stack = blame_.process(children[i]).started_by,
                                 .what = kChildProcess,
                                 .amount = {1}});
      }
      Decide(std::move(leak), {.growth = growth});
    }
  }

  std::vector<Leak> Take() { return std::move(leaks_); }

 private:
  const Work& work() { return work_ ? *work_ : work_.emplace(WorkOf(blame_, id_)); }
  std::string LineOf(StackId stack) const { return SiteKey(blame_.SiteOf({id_, stack})); }

  bool IsSuspect(const Tally& tally) const {
    if (tally.course.Highest().count == 0 || told_.contains(&tally) ||
        IsBeneathNotice(blame_, tally)) {
      return false;
    }
    // Growth of the heap is another diagnosis, whichever allocator maps it.
    const Origin& origin = blame_.OriginOf(tally.stack);
    return tally.what != kPrivateMemory || (origin.direct && !origin.by_allocator);
  }

  void Among(ResourceId resource, const std::vector<const Tally*>& tallies, Order unit,
             uint64_t least) {
    std::vector<Strand> strands;
    for (const Tally* tally : tallies)
      strands.push_back({LineOf(tally->stack), FloorsOf(*tally, unit)});
    const std::vector<GrowingLine> lines = FindGrowingLines(strands, work(), least);
    for (const auto& [growth, gained] : lines) {
      Leak leak = {.resource = resource, .unit = unit};
      Suspect suspect = {.growth = growth};
      for (const size_t i : gained) {
        const Tally& tally = *tallies[i];
        const Amount first = tally.course.At(growth.from);
        const Amount last = tally.course.At(growth.to);
        leak.gain = Plus(leak.gain, {Less(last.count, first.count), Less(last.bytes, first.bytes)});
        leak.holdings.push_back({.process = id_,
                                 .stack = tally.stack,
                                 .what = tally.what,
                                 .amount = HeldAtTop(tally, growth, unit),
                                 .example = tally.example});
        leak.tallies.push_back(&tally);
        suspect.released += tally.released;
        told_.insert(&tally);
      }
      if (unit == Order::kByBytes) suspect.all_gained = GainOf(lines);
      Decide(std::move(leak), suspect);
    }
  }

  void Decide(Leak leak, Suspect suspect) {
    leak.process = suspect.process = id_;
    leak.amount = suspect.held = TotalOf(leak.holdings);
    leak.from = suspect.growth.from;
    leak.to = suspect.growth.to;
    suspect.resource = leak.resource;
    suspect.stack = leak.holdings[0].stack;
    leak.excuse = ExcuseFor(blame_, suspect);
    const auto severity = SeverityOf(blame_, suspect, leak.excuse);
    if (!severity) return;
    const bool harmless =
        leak.unit == Order::kByBytes && IsHarmless(suspect.all_gained, suspect.growth);
    leak.severity = harmless ? Severity::kNote : *severity;
    leaks_.push_back(std::move(leak));
  }

  const Blame& blame_;
  ProcessId id_;
  std::optional<Work> work_;
  std::set<const Tally*> told_;
  std::vector<Leak> leaks_;
};

}  // namespace

std::vector<Leak> FindLeaks(const Blame& blame, ProcessId id,
                            const std::vector<ProcessId>& children) {
  const Process& process = blame.process(id);
  if (process.has_holes()) return {};
  LeakSearch search(blame, id);
  search.InChildren(children);
  for (const auto& [resource, account] : AccountsOf(process)) {
    if (resource != resources::kHeap) search.InAccount(resource, account);
  }
  return search.Take();
}

}  // namespace gputrace
