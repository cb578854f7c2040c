#include <algorithm>
#include <cerrno>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/limits/lock_limit.h"
#include "tools/diagnose/limits/thread_limit.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// The kernel's counts are read just after the failure, and other threads go on meanwhile. malloc
// also asks for somewhat more than it was asked for.
constexpr uint64_t kMappingsMargin = 64;
constexpr uint64_t kBytesMargin = 2 << 20;
// Threads bring malloc's arenas with them, which can be eight times their stacks.
constexpr uint64_t kLeastStackShare = 10;
constexpr What kStackMapping = "thread-stack mapping";

enum class Limit { kNone, kMappings, kAddressSpace, kData };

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

constexpr const char* kUntraced = "libraries and malloc's memory, which glibc maps unseen";

Finding Mappings(const Blame& blame, const Failure& failure) {
  const format::Usage& usage = *failure.scene->usage;
  Finding finding = blame.Begin(causes::kMappings, failure, "Out of memory mappings");
  std::vector<Holder> holders = HoldersWithRest(blame, failure, Limit::kMappings);
  if (holders.empty()) return finding;
  const Holder& top = holders[0];
  const std::string share = fmt::format("{} of {} mappings (vm.max_map_count) are",
                                        Count(top.amount.count), Count(usage.max_mappings));
  if (top.untraced) {
    finding.evidence.push_back(
        {fmt::format(
             "{} not traced: {}, or pieces split off by mprotect. The last was asked for at", share,
             kUntraced),
         finding.failure->site});
    finding.identity = {.site = SiteKey(finding.failure->site)};
  } else {
    finding.evidence.push_back({fmt::format("{} {}, all from", share, Plural(top.what)), top.site});
  }
  AddRunnersUp(finding, holders, Order::kByCount, usage.max_mappings);
  finding.evidence.push_back(
      {fmt::format("RAM is not the cause: one more mapping is refused however small{}.",
                   failure.size == 0 ? "" : " (here " + Bytes(failure.size) + ")")});
  finding.advice = {
      top.what == kSharedTensor
          ? "Share fewer, larger tensors (torch.stack them first), or keep clones."
          : "Unmap what you are done with, or map fewer, larger pieces.",
      fmt::format("Or have the limit raised: `sysctl -w vm.max_map_count={}` (needs root).",
                  std::max<uint64_t>(1 << 20, 4 * usage.max_mappings))};
  blame.Accuse(finding, std::move(holders));
  return finding;
}

Evidence DescribeBytes(const Holder& holder) {
  const std::string bytes = Bytes(holder.amount.bytes);
  if (holder.untraced) return {fmt::format("{} is not traced: {}.", bytes, kUntraced)};
  return {fmt::format("{} is in {}, from", bytes, Count(holder.amount.count, holder.what)),
          holder.site};
}

Finding AddressSpace(const Blame& blame, const Failure& failure, bool data) {
  const Scene& scene = *failure.scene;
  const uint64_t limit = data ? scene.limits.data : scene.limits.address_space;
  const uint64_t used = data ? scene.usage->data : scene.usage->address_space;
  const char* setting = data ? "ulimit -d" : "ulimit -v";
  Finding finding = blame.Begin(causes::kAddressSpace, failure, "Out of address space");
  std::vector<Holder> holders =
      HoldersWithRest(blame, failure, data ? Limit::kData : Limit::kAddressSpace);
  // Nothing that it held is to blame for a request that could never have fitted.
  if (failure.size > limit) holders.clear();
  const std::string state = fmt::format("`{}` allows {}; {} was in use, and {} more was asked for",
                                        setting, Bytes(limit), Bytes(used), Bytes(failure.size));
  if (holders.empty() || holders[0].untraced || failure.size > holders[0].amount.bytes) {
    finding.evidence.push_back({state + " at", finding.failure->site});
    finding.identity = {.site = SiteKey(finding.failure->site)};
  } else {
    finding.evidence.push_back({state + "."});
  }
  if (!holders.empty()) finding.evidence.push_back(DescribeBytes(holders[0]));
  AddRunnersUp(finding, holders, Order::kByBytes, used);
  finding.evidence.push_back(
      {"RAM is not the cause: this limit counts addresses, whether or not they are used."});
  const bool may_raise =
      data || scene.limits.hard_address_space == 0 || scene.limits.hard_address_space > limit;
  finding.advice = {may_raise
                        ? fmt::format("Raise the limit with `{}`, or map less at once.", setting)
                        : "Map less at once, or ask whoever set the hard limit (often the "
                          "scheduler) to limit resident memory instead."};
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

std::string Allowance(const Scene& scene, Limit limit) {
  if (limit == Limit::kMappings)
    return "vm.max_map_count allows " + Count(scene.usage->max_mappings, "mapping");
  return limit == Limit::kData ? "`ulimit -d` allows " + Bytes(scene.limits.data)
                               : "`ulimit -v` allows " + Bytes(scene.limits.address_space);
}

std::optional<Finding> Explain(const Blame& blame, const Failure& failure) {
  if (auto finding = ExplainLockedMemory(blame, failure)) return finding;
  // Of the calls that say EAGAIN, only pthread_create needs memory.
  const bool of_memory = failure.error == ENOMEM || failure.call == "pthread_create";
  const Limit limit = of_memory ? LimitReached(failure) : Limit::kNone;
  if (limit == Limit::kNone) return ExplainTaskLimit(blame, failure);
  if (StacksTookIt(blame, failure, limit))
    return ExplainStacks(blame, failure, Allowance(*failure.scene, limit),
                         limit == Limit::kMappings);
  if (limit == Limit::kMappings) return Mappings(blame, failure);
  if (failure.scene->usage->address_space == 0) return std::nullopt;
  return AddressSpace(blame, failure, limit == Limit::kData);
}

}  // namespace

std::vector<Finding> DiagnoseLimits(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kMemory)) {
    if (auto finding = Explain(blame, *failure)) findings.push_back(*std::move(finding));
  }
  return findings;
}

std::vector<std::string> UnexplainedMemoryFailures(const Blame& blame, bool survived_too) {
  constexpr size_t kListed = 3;
  std::vector<std::string> sentences;
  for (const Failure* failure : blame.Leads(Shortage::kMemory)) {
    const bool mattered = !blame.Survived(*failure) && blame.EndedBadly(failure->process);
    if ((!mattered && !survived_too) || Explain(blame, *failure)) continue;
    if (sentences.size() == kListed) break;
    sentences.push_back(fmt::format(
        "{}{} failed with {} at {} ({}), {}.", CallName(failure->call),
        failure->size == 0 ? "" : " of " + Bytes(failure->size), ErrorName(failure->error),
        Where(blame.SiteOf({failure->process, failure->stack})), blame.Who(failure->process),
        failure->scene->usage ? "with mappings and address space to spare"
                              : "and the kernel's counts could not be read"));
  }
  return sentences;
}

}  // namespace gputrace
