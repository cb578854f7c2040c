#include "tools/views/held_stacks.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr What kIdleCache = "idle in PyTorch's cache";
constexpr What kIdlePool = "idle in the driver's pools";

struct Share {
  ProcessId process = 0;
  StackId stack = 0;
  std::string what;
  Amount amount;
};

struct Moment {
  void Add(const std::vector<Holding>& holdings) {
    for (const Holding& holding : holdings) {
      const char* origin = holding.untraced ? "untraced " : holding.inherited ? "inherited " : "";
      shares.push_back(
          {holding.process, holding.stack, origin + std::string(holding.what), holding.amount});
    }
  }

  void AddIdle(ProcessId id, What what, uint64_t bytes) {
    shares.push_back({id, 0, std::string(what), {0, bytes}});
  }

  // A card's memory is told by the tensors in PyTorch's cache, and not by its segments.
  void Add(const CardScene& card, ResourceId resource) {
    for (const CardUser& user : card.users) {
      Add(user.tensors);
      if (resource == resources::kTensor) continue;
      Add(user.blocks);
      AddIdle(user.process, kIdleCache, user.idle);
      AddIdle(user.process, kIdlePool, user.pool_idle);
    }
  }

  void Add(const Blame& blame, const MemoryMoment& moment) {
    for (const Holder& holder : HostHolders(blame, moment))
      shares.push_back({holder.process, holder.stack, holder.what, holder.amount});
  }

  std::string name;
  std::vector<Share> shares;
  bool by_number = false;  // It is their number that ran out, whatever their size.
};

bool IsOnCard(ResourceId resource) {
  return resource == resources::kGpuMemory || resource == resources::kTensor;
}

std::set<ResourceId> ResourcesOf(const Ledger& ledger) {
  std::set<ResourceId> resources;
  for (const Process& process : ledger.processes) {
    for (const auto& [resource, account] : AccountsOf(process)) {
      if (account.peak.count != 0) resources.insert(resource);
    }
  }
  if (!ledger.memory_scopes.empty()) resources.emplace(resources::kHostMemory);
  return resources;
}

ResourceId DefaultResource(const Report& report, const std::set<ResourceId>& resources) {
  for (const Finding& finding : report.findings) {
    if (finding.Is(kinds::kHostOom)) return resources::kHostMemory;
    if (finding.card) return resources::kGpuMemory;
    if (!finding.holders.empty() && resources.contains(finding.holders[0].resource))
      return finding.holders[0].resource;
  }
  for (ResourceId resource : {resources::kGpuMemory, resources::kHeap}) {
    if (resources.contains(resource)) return resource;
  }
  return resources::kFd;
}

// Whether the failure's scene has the resource.
bool AddScene(const Failure& failure, ResourceId resource, Moment& moment) {
  const Scene& scene = *failure.scene;
  const auto own = [&](Shortage shortage, ResourceId of) {
    return failure.shortage == shortage && resource == of;
  };
  if (scene.card != nullptr) {
    if (IsOnCard(resource)) moment.Add(*scene.card, resource);
  } else if (own(Shortage::kFds, resources::kFd) || own(Shortage::kShmSpace, resources::kShm) ||
             own(Shortage::kMemory, resources::kMapping) ||
             own(Shortage::kGpuMemory, resources::kPinnedMemory)) {
    moment.Add(scene.holdings);
  } else if (own(Shortage::kMemory, resources::kThread)) {
    moment.Add(scene.job_tasks);
  } else if (own(Shortage::kMemory, resources::kJoinableThread)) {
    moment.Add(scene.joinable_threads);
  } else if (own(Shortage::kMemory, resources::kLockedMemory)) {
    moment.Add(scene.locks);
  }
  return !moment.shares.empty();
}

// The failure of the worst finding that has one of the resource.
std::optional<Moment> AtFailure(const Blame& blame, const Report& report, ResourceId resource) {
  Moment moment;
  for (const Finding& finding : report.findings) {
    const auto* kill = finding.facts.As<OomKill>();
    if (kill != nullptr && kill->verdict.moment != nullptr && resource == resources::kHostMemory) {
      moment.name = fmt::format("just before the kill, {} in", Duration(finding.time));
      moment.Add(blame, *kill->verdict.moment);
      return moment;
    }
    const Failure* failure = finding.refusal;
    if (failure == nullptr || !AddScene(*failure, resource, moment)) continue;
    moment.name = fmt::format("when {} failed ({}, {} in)", CallName(failure->call),
                              blame.Who(failure->process), Duration(failure->time));
    moment.by_number = finding.cause->by_number;
    return moment;
  }
  return std::nullopt;
}

std::vector<Holding> OfAccount(const Blame& blame, ProcessId id, ResourceId resource, When when) {
  std::vector<Holding> holdings =
      HoldingsOf(blame.ledger(), id, resource, when == When::kPeak ? HeldAt::kPeak : HeldAt::kEnd);
  // What a fork copies would otherwise be there again for every worker.
  if (blame.process(id).parent) std::erase_if(holdings, std::mem_fn(&Holding::inherited));
  return holdings;
}

Moment AtPeakOrEnd(const Blame& blame, ResourceId resource, When when) {
  const Ledger& ledger = blame.ledger();
  const bool peak = when == When::kPeak;
  Moment moment = {peak ? "at each process's peak" : "at each process's end"};
  if (resource == resources::kHostMemory) {
    moment.name = peak ? "at each host's peak" : "at the monitor's last sample";
    for (size_t place = 0; place < ledger.monitors.size(); ++place) {
      if (const MemoryScope* scope = TightestAtPeak(ledger, place))
        moment.Add(blame, peak ? scope->peak : scope->last);
    }
    return moment;
  }
  if (peak && resource == resources::kGpuMemory) {
    moment.name = "at each card's peak";
    for (const Card& card : ledger.cards) {
      if (card.peak != nullptr) moment.Add(*card.peak, resource);
    }
    return moment;
  }
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    // What an image held as it ran another program is that one's, or gone.
    if (!peak && blame.process(id).successor) continue;
    std::vector<Holding> holdings = OfAccount(blame, id, resource, when);
    if (resource == resources::kGpuMemory) {
      const std::vector<Holding> tensors = OfAccount(blame, id, resources::kTensor, when);
      const auto is_cache = [](const Holding& holding) { return holding.what == kCacheSegment; };
      uint64_t idle = 0;
      for (const Holding& holding : holdings) idle += is_cache(holding) ? holding.amount.bytes : 0;
      for (const Holding& tensor : tensors) idle = Less(idle, tensor.amount.bytes);
      std::erase_if(holdings, is_cache);
      moment.Add(tensors);
      moment.AddIdle(id, kIdleCache, idle);
    }
    moment.Add(holdings);
  }
  return moment;
}

}  // namespace

absl::StatusOr<HeldStacks> StacksHolding(const Blame& blame, const Report& report,
                                         const HeldQuery& query) {
  const std::set<ResourceId> resources = ResourcesOf(blame.ledger());
  ResourceId resource = query.resource.value_or(DefaultResource(report, resources));
  if (!resources.contains(resource)) {
    const auto name = [](std::string* out, ResourceId held) { *out += held->name; };
    return absl::NotFoundError(
        fmt::format("the job held no `{}`; it held {}.", resource->name,
                    resources.empty() ? "nothing" : absl::StrJoin(resources, ", ", name)));
  }
  std::optional<Moment> moment;
  if (query.when.value_or(When::kFailure) == When::kFailure)
    moment = AtFailure(blame, report, resource);
  if (!moment && query.when == When::kFailure) {
    return absl::NotFoundError(fmt::format(
        "no finding has a failure for lack of {}; try --at peak, or --at end.", resource->name));
  }
  if (!moment) moment = AtPeakOrEnd(blame, resource, query.when.value_or(When::kPeak));

  const bool sized = resource->in_bytes() && !moment->by_number;
  const Order by = query.by.value_or(sized ? Order::kByBytes : Order::kByCount);
  const bool held_any = std::ranges::any_of(
      moment->shares, [](const Share& share) { return share.amount.count != 0; });
  std::erase_if(moment->shares, [&](const Share& share) { return Weight(share.amount, by) == 0; });
  if (moment->shares.empty() && held_any) {
    return absl::InvalidArgumentError(
        fmt::format("what was held of {} has no size; try --by count.", resource->name));
  }
  const bool several = std::ranges::any_of(moment->shares, [&](const Share& share) {
    return share.process != moment->shares[0].process;
  });
  HeldStacks held;
  uint64_t total = 0;
  for (Share& share : moment->shares) {
    if (share.what.empty() || share.what.ends_with(' ')) share.what += resource->name;
    held.stacks.push_back({several ? blame.Who(share.process) : "", share.stack,
                           std::move(share.what), Weight(share.amount, by)});
    total += held.stacks.back().weight;
  }
  held.title = fmt::format("{} by {}, {}: {} in all{}", resource->name,
                           by == Order::kByBytes ? "bytes" : "count", moment->name,
                           Quantity(total, by == Order::kByBytes),
                           resource == resources::kHeap ? ", as estimated from samples" : "");
  return held;
}

}  // namespace gputrace
