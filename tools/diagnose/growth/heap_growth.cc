// `host-growth` with the cause `heap`. See docs/host-memory.md.
#include <algorithm>
#include <cmath>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/facts.h"
#include "tools/diagnose/growth/heap_leak.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/suppressions.h"
#include "tools/ledger/live_holdings.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// Blocks that outweigh the process's resident memory so many times are mostly address space.
constexpr uint64_t kLeastWrittenShare = 4;
constexpr uint64_t kManyBlocks = 16;

bool Untouched(const Process& process, const HeapLeak& leak) {
  const Series& anonymous = process.memory.anonymous;
  if (anonymous.empty()) return false;
  const Time seen = std::min(anonymous.points().back().time, leak.growth.top);
  uint64_t held = 0;
  for (const HeapShare& share : leak.shares) held += share.source->held.At(seen);
  return anonymous.High(0, seen) < held / kLeastWrittenShare;
}

// Of the holder's heaviest stack, as its others may make blocks of quite another size.
uint64_t BlockSize(const Holder& holder, const HeapLeak& leak) {
  const HeapSource& source =
      *std::ranges::find(leak.shares, holder.stack, [](const HeapShare& share) {
         return share.source->stack;
       })->source;
  return holder.amount.count < kManyBlocks || source.blocks == 0 ? 0
                                                                 : source.allocated / source.blocks;
}

std::optional<HeapGrowth::Handles> BalancedHandles(const Process& process,
                                                   const std::string& library,
                                                   const Growth& growth) {
  const bool cudnn = library == kCudnnOwner;
  if (!cudnn && library != kCublasOwner) return std::nullopt;
  HeapGrowth::Handles handles;
  for (const auto& [resource, account] : AccountsOf(process)) {
    if (resource->provider != (cudnn ? Resource::Provider::kCudnn : Resource::Provider::kCublas))
      continue;
    const auto piles_up = [&](const Tally& tally) {
      return tally.peak.count >= resource->least_growth.count &&
             tally.course.Highest().count > tally.course.At(growth.from + growth.span() / 3).count;
    };
    if (std::ranges::any_of(account.tallies, piles_up)) return std::nullopt;
    handles.created += account.acquired;
    handles.destroyed += account.released;
  }
  return handles.created != 0 ? std::optional(handles) : std::nullopt;
}

Finding Explain(const Blame& blame, const HeapLeak& leak) {
  const Process& process = blame.process(leak.process);
  const Growth& growth = leak.growth;
  Finding finding = {.cause = &causes::kHeap, .severity = leak.severity, .time = growth.from};
  blame.Accuse(finding, HeapHolders(blame, leak.shares));
  const Holder& top = finding.holders[0];
  HeapGrowth facts = {.rise = {leak.process, {}, growth.span(), leak.excuse},
                      .block_size = BlockSize(top, leak),
                      .never_freed = leak.never_freed,
                      .untouched = Untouched(process, leak)};
  double variance = 0;
  for (const HeapShare& share : leak.shares) {
    facts.rise.amount.bytes += share.bytes;
    variance += share.source->VarianceOf(share.bytes);
  }
  facts.error = static_cast<uint64_t>(2 * std::sqrt(variance));
  if (top.native) facts.balanced = BalancedHandles(process, OwnerOf(top.native->library), growth);
  if (facts.untouched) {
    finding.severity = Severity::kNote;
  } else if (leak.excuse == Excuse::kNone) {
    if (IsHarmless(leak.gain, growth) && !leak.lost) finding.severity = Severity::kNote;
    facts.rise.split = GainOfHost(blame, leak.process, growth.from, growth.top);
    finding.split = PartsOf(facts.rise.split);
    finding.forecast = WithinSight(
        HostForecast(blame, leak.process, resources::kHeap, leak.gain, growth.from, growth.to));
  }
  finding.facts.Set(facts);
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseHeapGrowth(const Blame& blame) {
  std::vector<Finding> findings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const auto whole = FindHeapLeak(blame, id);
    if (!whole) continue;
    // What each suppression covers is judged apart from the rest.
    std::set<std::optional<size_t>> rules;
    for (const HeapShare& share : whole->shares)
      rules.insert(RuleFor(blame, {id, share.source->stack}));
    for (const auto& rule : rules) {
      const auto covered = [&](StackId stack) { return RuleFor(blame, {id, stack}) == rule; };
      if (const auto leak = rules.size() == 1 ? whole : FindHeapLeak(blame, id, covered))
        findings.push_back(Explain(blame, *leak));
    }
  }
  return findings;
}

}  // namespace gputrace
