#include "tools/diagnose/host/host_table.h"

#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using Sort = MemoryHistory::Sort;

constexpr size_t kProcessRows = 5;
// Below this share of the job, a process is not worth looking up its stacks.
constexpr uint64_t kLeastRowShare = 200;

struct Group {
  std::vector<ProcessId> processes;
  uint64_t bytes = 0;
};

// The workers that one line started are one group. Ranks stay apart.
std::vector<Group> GroupsOf(const Blame& blame, const MemoryMoment& moment) {
  std::map<std::pair<ProcessId, std::string>, Group> by_origin;
  for (const auto& [id, bytes] : moment.shares) {
    const Process& process = blame.process(id);
    const bool worker = process.parent && blame.process(*process.parent).rank == process.rank;
    Group& group = by_origin[worker ? std::pair(*process.parent,
                                                SiteKey(blame.SiteOf({id, process.started_by})))
                                    : std::pair(id, std::string())];
    group.processes.push_back(id);
    group.bytes += bytes;
  }
  std::vector<Group> groups;
  groups.reserve(by_origin.size());
  for (auto& [origin, group] : by_origin) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater(), &Group::bytes);
  return groups;
}

HostRow RowOf(const Blame& blame, const Group& group, Time time) {
  const Process& first = blame.process(group.processes[0]);
  HostRow row = {HostRow::Owner::kProcesses,
                 group.processes.size() == 1
                     ? blame.Who(group.processes[0])
                     : fmt::format("{} of pid {}", Count(group.processes.size(), "worker"),
                                   blame.process(*first.parent).pid),
                 group.bytes, group.processes};
  HostSplit split;
  for (const ProcessId id : group.processes) split += MemoryHistory(blame, id).At(time);
  split.shared = 0;  // It has a row of its own.
  row.parts = PartsOf(split);
  const HostPart& most = *std::ranges::max_element(
      kHostParts, {}, [&](const HostPart& part) { return split.*part.bytes; });
  if (split.total() != 0)
    row.note = fmt::format("{} {}", Percent(split.*most.bytes, split.total()), most.name);
  return row;
}

// What is allocated need not be touched, so holdings shrink to the part that they are of.
void AddHolders(const Blame& blame, ResourceId resource, std::vector<Holding> holdings,
                uint64_t part, std::vector<Holder>& holders) {
  double sum = 0;
  for (const Holding& holding : holdings) sum += static_cast<double>(holding.amount.bytes);
  if (part == 0) return;
  for (Holding& holding : holdings) {
    if (sum <= static_cast<double>(part)) break;
    holding.amount.bytes = static_cast<uint64_t>(static_cast<double>(holding.amount.bytes) / sum *
                                                 static_cast<double>(part));
  }
  std::ranges::move(blame.Holders(resource, holdings, Order::kByBytes),
                    std::back_inserter(holders));
}

}  // namespace

HostTable TableOf(const Blame& blame, const MemoryScope& scope, const MemoryMoment& moment) {
  HostTable table = {.host = blame.ledger().monitors[scope.place].host,
                     .cgroup = scope.path,
                     .time = moment.time,
                     .limit = moment.limit,
                     .used = moment.used};
  HostRow rest;
  const std::vector<Group> groups = GroupsOf(blame, moment);
  for (const Group& group : groups) {
    if (table.rows.size() < kProcessRows || groups.size() == kProcessRows + 1) {
      table.rows.push_back(RowOf(blame, group, moment.time));
    } else {
      rest.bytes += group.bytes;
      rest.processes.insert(rest.processes.end(), group.processes.begin(), group.processes.end());
    }
  }
  rest.label = Count(rest.processes.size(), "other process");
  const uint64_t taken = std::max(moment.used, moment.job());
  const uint64_t free = Less(moment.limit, taken);
  for (const HostRow& row :
       {rest,
        HostRow{.owner = HostRow::Owner::kShared, .label = "shared memory", .bytes = moment.shared},
        HostRow{.owner = HostRow::Owner::kOthers,
                .label = "not traced",
                .bytes = taken - moment.job(),
                .note = "the kernel and other programs"},
        HostRow{.owner = HostRow::Owner::kFree,
                .label = "free",
                .bytes = free,
                .note = moment.cache > free / 2 ? "or files that can be dropped" : ""}}) {
    if (row.bytes != 0) table.rows.push_back(row);
  }
  return table;
}

std::vector<Holder> HostHolders(const Blame& blame, const MemoryMoment& moment) {
  std::vector<Holder> holders;
  const Time time = moment.time;
  for (const auto& [id, bytes] : moment.shares) {
    const Process& process = blame.process(id);
    if (bytes + moment.shared < moment.job() / kLeastRowShare) continue;
    const MemoryHistory history(blame, id);
    const HostSplit split = history.At(time);
    const auto held = [&](Sort sort) { return history.Gains(sort, -1, time); };
    AddHolders(blame, resources::kHeap, history.HeapGains(-1, time), split.heap, holders);
    AddHolders(blame, resources::kMapping, held(Sort::kPython), split.python, holders);
    AddHolders(blame, resources::kMapping, held(Sort::kMapped), split.mapped, holders);
    AddHolders(blame, resources::kPinnedMemory, held(Sort::kPinned), split.pinned, holders);
    AddHolders(blame, resources::kShm, held(Sort::kSegment), split.shared, holders);
    AddHolders(blame, resources::kMapping, held(Sort::kSharedMapping), split.shared, holders);
    AddHolders(blame, resources::kHostMemory,
               {{.process = id,
                 .stack = process.started_by,
                 .what = kCopiedMemory,
                 .amount = {1, split.copied}}},
               split.copied, holders);
  }
  std::ranges::stable_sort(holders, std::greater(),
                           [](const Holder& holder) { return holder.amount.bytes; });
  return holders;
}

std::vector<HostTable> HostTables(const Blame& blame, std::vector<Holder>& holders) {
  const Ledger& ledger = blame.ledger();
  const std::vector<OomVerdict> kills = FindOomKills(ledger);
  std::vector<HostTable> tables;
  for (size_t place = 0; place < ledger.monitors.size(); ++place) {
    const auto kill = std::ranges::find_if(kills, [&](const OomVerdict& verdict) {
      return verdict.scope != nullptr && verdict.scope->place == place;
    });
    const MemoryScope* scope = kill != kills.end() ? kill->scope : TightestAtPeak(ledger, place);
    if (scope == nullptr) continue;
    const MemoryMoment& moment = kill != kills.end() ? *kill->moment : scope->peak;
    tables.push_back(TableOf(blame, *scope, moment));
    tables.back().at_kill = kill != kills.end();
    std::ranges::move(HostHolders(blame, moment), std::back_inserter(holders));
  }
  std::ranges::stable_sort(holders, std::greater(),
                           [](const Holder& at) { return at.amount.bytes; });
  return tables;
}

}  // namespace gputrace
