#include "tools/views/stacks.h"

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/hang/stands.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A program that ended long before the job did has nothing to do with how that ended.
constexpr Time kLastMinute = 60 * kSecond;

const Stall* LastStallOf(const Ledger& ledger, const Process& process) {
  if (process.successor ||
      (process.ending.over() && process.ending.time < ledger.end - kLastMinute))
    return nullptr;
  const Stalls& stalls = process.stalls;
  const Stall* last = stalls.latest.empty() ? nullptr : &stalls.latest.back();
  return stalls.glimpse && (last == nullptr || stalls.glimpse->seen > last->seen) ? &*stalls.glimpse
                                                                                  : last;
}

}  // namespace

StacksView StacksOf(const Blame& blame, const std::map<ProcessId, Stall>& live, bool recorded) {
  const Ledger& ledger = blame.ledger();
  Stands stands(blame);
  StacksView view;
  // Libraries' own threads differ from rank to rank, and do not keep ranks apart.
  std::map<std::multiset<std::tuple<bool, uint64_t, Awaited>>, size_t> groups;
  std::map<std::string, std::vector<ProcessId>> gaps;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = blame.process(id);
    const Stall* now = live.contains(id) ? &live.at(id) : nullptr;
    const Stall* last = recorded ? LastStallOf(ledger, process) : nullptr;
    // Under Yama the monitor may read what this process may not.
    const Stall* stall = now != nullptr && !now->threads.empty() ? now : last;
    if (const Stall* latest = now != nullptr ? now : last;
        latest != nullptr && !latest->gap.empty())
      gaps[latest->gap].push_back(id);
    if (stall == nullptr || stall->threads.empty()) continue;
    ProcessGroup group = {.seen = stall == now ? std::nullopt : std::optional(stall->seen)};
    decltype(groups)::key_type likeness;
    for (const ThreadStack& thread : stall->threads) {
      const Stand& stand = stands.Of(id, thread);
      const bool main = &thread == stall->main();
      const bool telling =
          main || (stand.python && stand.awaited != Awaited::kTask) ||
          (process.python_version == 0 && blame.OriginOf(thread.stack).site.users());
      if (telling) likeness.emplace(main, ledger.stacks.PathOf(thread.stack), stand.awaited);
      group.threads.push_back({stands.WaiterOf(id, thread), thread.ids, thread.holder, thread.peers,
                               thread.name, main, telling});
    }
    const auto [entry, added] = groups.try_emplace(std::move(likeness), view.groups.size());
    if (added) view.groups.push_back(std::move(group));
    view.groups[entry->second].processes.push_back(id);
    if (process.rank) view.groups[entry->second].ranks.insert(*process.rank);
  }
  for (const auto& [gap, ids] : gaps) {
    view.gaps.push_back(fmt::format("{}{}: {}.", blame.Who(ids[0]),
                                    ids.size() > 1 ? " and " + Count(ids.size() - 1, "other") : "",
                                    gap));
  }
  return view;
}

}  // namespace gputrace
