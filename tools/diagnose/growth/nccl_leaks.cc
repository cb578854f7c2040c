// Communicators that a loop makes, uses and abandons. The general rule for leaks misses them, since
// destroy_process_group() gives them all back as the job ends, and a dozen already fill a GPU.
#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/growth/facts.h"
#include "tools/diagnose/growth/judge.h"
#include "tools/ledger/nccl.h"

namespace gputrace {
namespace {

// More than any start-up makes for the same ranks from one line, and then uses no more.
constexpr size_t kLeastAbandoned = 8;

using Members = std::vector<const NcclMember*>;  // In the order in which they were made.

// 0 if it had no call.
uint64_t LastUse(const NcclMember& member) {
  uint64_t time = 0;
  for (const auto& [channel, calls] : member.channels) {
    if (!calls.points().empty()) time = std::max(time, calls.points().back().time);
  }
  return time;
}

bool IsLeak(const Members& members, const NcclLog& log) {
  const uint64_t newest = members.back()->began;
  Floors abandoned;
  for (const NcclMember* member : members) {
    const uint64_t used = LastUse(*member);
    if (member == members.back() ||
        (used != 0 && used < newest && (member->ended == 0 || member->ended > newest))) {
      abandoned.push_back({static_cast<Time>(member->began), abandoned.size() + 1});
    }
  }
  uint64_t work_end = newest;
  for (const auto& [number, member] : log.members) work_end = std::max(work_end, LastUse(member));
  // Each was used before the next was made, which is the other work that the judge looks for.
  const Work work = {abandoned.front().time, static_cast<Time>(work_end)};
  return JudgeGrowth(abandoned, work, kLeastAbandoned + 1).lasting();
}

Finding Explain(const Blame& blame, ProcessId id, const Members& members) {
  const NcclMember& newest = *members.back();
  const auto stack = static_cast<StackId>(newest.stack);
  const std::string site = SiteKey(blame.SiteOf({id, stack}));
  uint64_t count = std::ranges::count_if(members, [&](const NcclMember* member) {
    return member->ended == 0 || member->ended > newest.began;
  });
  // The account also knows those that are no longer kept one by one.
  if (const Account* account = FindAccount(blame.process(id), resources::kNcclComm)) {
    for (const Tally& tally : account->tallies) {
      if (SiteKey(blame.SiteOf({id, tally.stack})) == site)
        count = std::max(count, tally.peak.count);
    }
  }
  std::vector<Holder> holders = blame.Holders(
      resources::kNcclComm, {{.process = id, .stack = stack, .amount = {count}}}, Order::kByCount);
  Finding finding = {
      .cause = &causes::kGrowing,
      .severity = Severity::kWarning,
      .time = std::max(static_cast<Time>(members.front()->began), blame.ledger().stretch.from),
      .identity = Identity{.site = site, .resource = resources::kNcclComm}};
  finding.facts.Set(AbandonedCommunicators{newest.cost});
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseNcclLeaks(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  if (ledger.nccl == nullptr) return {};
  std::map<std::vector<ProcessId>, std::vector<const Communicator*>> by_ranks;
  for (const Communicator& communicator : ledger.nccl->communicators) {
    std::vector<ProcessId> ranks;
    ranks.reserve(communicator.seats.size());
    for (const NcclSeat& seat : communicator.seats) ranks.push_back(seat.process);
    by_ranks[ranks].push_back(&communicator);
  }
  std::vector<Finding> findings;
  for (const auto& [ranks, communicators] : by_ranks) {
    if (communicators.size() <= kLeastAbandoned) continue;
    std::map<std::pair<ProcessId, std::string>, Members> by_site;
    for (const Communicator* communicator : communicators) {
      for (const auto& [id, member] : communicator->seats)
        by_site[{id, SiteKey(blame.SiteOf({id, static_cast<StackId>(member->stack)}))}].push_back(
            member);
    }
    for (auto& [key, members] : by_site) {
      std::ranges::sort(members, {}, &NcclMember::began);
      if (blame.process(key.first).whole() &&
          static_cast<Time>(members.back()->began) >= ledger.stretch.from &&
          IsLeak(members, ledger.nccl->logs.at(key.first))) {
        findings.push_back(Explain(blame, key.first, members));
      }
    }
  }
  return findings;
}

}  // namespace gputrace
