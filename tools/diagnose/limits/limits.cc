#include <algorithm>
#include <cerrno>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/limits/facts.h"

namespace gputrace {
namespace {

// The kernel's counts are read just after the failure, and other threads go on meanwhile. malloc
// also asks for somewhat more than it was asked for.
constexpr uint64_t kMappingsMargin = 64;
constexpr uint64_t kBytesMargin = 2 << 20;
// Threads bring malloc's arenas with them, which can be eight times their stacks.
constexpr uint64_t kLeastStackShare = 10;
constexpr What kStackMapping = "thread-stack mapping";

using Limit = MemoryLimit;

Limit LimitReached(const Failure& failure) {
  const auto& usage = failure.scene->usage;
  if (!usage) return Limit::kNone;
  if (usage->max_mappings != 0 && usage->mappings + kMappingsMargin >= usage->max_mappings) {
    return Limit::kMappings;
  }
  const auto exceeds = [&](uint64_t used, uint64_t limit) {
    return limit != 0 && failure.size != 0 &&
           (failure.size > limit || used + failure.size + kBytesMargin > limit);
  };
  if (exceeds(usage->address_space, failure.scene->limits.address_space))
    return Limit::kAddressSpace;
  return exceeds(usage->data, failure.scene->limits.data) ? Limit::kData : Limit::kNone;
}

// What the kernel counts and the hooks did not see is a holder too, never spread over the others.
std::vector<Holder> HoldersWithRest(const Blame& blame, const Failure& failure, Limit limit) {
  const format::Usage& usage = *failure.scene->usage;
  Amount total = {usage.mappings, limit == Limit::kData ? usage.data : usage.address_space};
  std::vector<Holding> holdings = failure.scene->holdings;
  if (limit == Limit::kData)
    std::erase_if(holdings, [](const Holding& holding) { return holding.what != kPrivateMemory; });
  for (Holding stacks : ThreadsWithStacks(failure)) {
    stacks.what = kStackMapping;
    stacks.amount.count *= 2;  // Each has a guard.
    holdings.push_back(std::move(stacks));
  }
  for (const Holding& holding : holdings) {
    total.count -= std::min(total.count, holding.amount.count);
    total.bytes -= std::min(total.bytes, holding.amount.bytes);
  }
  holdings.push_back(
      {.process = failure.process, .what = "untraced mapping", .untraced = true, .amount = total});
  return blame.Holders(resources::kMapping, holdings,
                       limit == Limit::kMappings ? Order::kByCount : Order::kByBytes);
}

Finding Mappings(const Blame& blame, const Failure& failure) {
  Finding finding = blame.Begin(causes::kMappings, failure);
  std::vector<Holder> holders = HoldersWithRest(blame, failure, Limit::kMappings);
  if (!holders.empty() && holders[0].untraced)
    finding.identity = {.site = SiteKey(finding.failure->site)};
  finding.facts.Set(OutOfMappings());
  blame.Accuse(finding, std::move(holders));
  return finding;
}

Finding AddressSpace(const Blame& blame, const Failure& failure, Limit reached) {
  const Scene& scene = *failure.scene;
  const bool data = reached == Limit::kData;
  OutOfAddressSpace facts = {data, data ? scene.limits.data : scene.limits.address_space,
                             data ? scene.usage->data : scene.usage->address_space};
  std::vector<Holder> holders = HoldersWithRest(blame, failure, reached);
  // Nothing that it held is to blame for a request that could never have fitted.
  if (failure.size > facts.limit) holders.clear();
  facts.request_leads =
      holders.empty() || holders[0].untraced || failure.size > holders[0].amount.bytes;
  Finding finding = blame.Begin(causes::kAddressSpace, failure);
  if (facts.request_leads) finding.identity = {.site = SiteKey(finding.failure->site)};
  finding.facts.Set(facts);
  blame.Accuse(finding, std::move(holders));
  return finding;
}

// Whether it was the process's other stacks that left no room for a new one.
bool StacksTookIt(const Blame& blame, const Failure& failure, Limit limit) {
  if (failure.call != "pthread_create") return false;
  const Order order = limit == Limit::kMappings ? Order::kByCount : Order::kByBytes;
  uint64_t all = 0;
  uint64_t stacks = 0;
  uint64_t largest_other = 0;
  for (const Holder& holder : HoldersWithRest(blame, failure, limit)) {
    const uint64_t weight = Weight(holder.amount, order);
    all += weight;
    if (holder.what == kStackMapping) {
      stacks += weight;
    } else if (!holder.untraced) {
      largest_other = std::max(largest_other, weight);
    }
  }
  return stacks > largest_other && stacks >= all / kLeastStackShare;
}

// A process holds the most that it ever does when it is refused one more.
Finding JudgeHandles(const Blame& blame, const Failure& failure) {
  const ResourceId resource(failure.resource);
  const std::vector<Holding> held =
      HoldingsOf(blame.ledger(), failure.process, resource, HeldAt::kPeak);
  Finding finding = blame.Begin(causes::kHandles, failure);
  finding.facts.Set(OutOfHandles{resource, TotalOf(held).count});
  blame.Accuse(finding, blame.Holders(resource, held, Order::kByCount));
  finding.identity = {.site = SiteKey(*BlamedSite(finding)), .resource = resource};
  return finding;
}

}  // namespace

std::optional<Finding> JudgeLimits(const Blame& blame, const Failure& failure) {
  if (auto finding = JudgeLockedMemory(blame, failure)) return finding;
  // Of the calls that say EAGAIN, only pthread_create needs memory.
  const bool of_memory = failure.error == ENOMEM || failure.call == "pthread_create";
  const Limit limit = of_memory ? LimitReached(failure) : Limit::kNone;
  if (limit == Limit::kNone)
    return failure.resource.empty() ? JudgeTasks(blame, failure) : JudgeHandles(blame, failure);
  if (StacksTookIt(blame, failure, limit)) return JudgeStacks(blame, failure, limit);
  if (limit == Limit::kMappings) return Mappings(blame, failure);
  if (failure.scene->usage->address_space == 0) return std::nullopt;
  return AddressSpace(blame, failure, limit);
}

std::vector<Finding> DiagnoseLimits(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kMemory)) {
    if (auto finding = JudgeLimits(blame, *failure)) findings.push_back(*std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
