#include "tools/fold/forget.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"

namespace gputrace {
namespace {

// What is kept of a process, from least to most.
enum class Kept : uint8_t {
  kSums,  // It is only counted.
  kName,  // Who it was and its totals, since something that is kept refers to it.
  kWhole,
  kWithFailures,
};

// Fewer of anything than this are no leak, whatever the diagnoses' own thresholds.
constexpr uint64_t kLeastGrowth = 8;

// Of all the processes that have a trait, the first, the last and the one with most of it.
class Examples {
 public:
  void Add(ProcessId id, const Process& process, const std::string& trait, uint64_t amount = 0) {
    const auto [entry, added] = traits_.try_emplace({process.rank, trait}, Holders{id, id, id});
    Holders& holders = entry->second;
    holders.first = std::min(holders.first, id);
    holders.last = std::max(holders.last, id);
    if (amount > holders.amount) holders = {holders.first, holders.last, id, amount};
  }

  void Mark(std::vector<bool>& wanted) const {
    for (const auto& [trait, holders] : traits_)
      wanted[holders.first] = wanted[holders.last] = wanted[holders.most] = true;
  }

 private:
  struct Holders {
    ProcessId first;
    ProcessId last;
    ProcessId most;
    uint64_t amount = 0;
  };
  std::map<std::pair<std::optional<int>, std::string>, Holders> traits_;
};

void AddTraits(const Ledger& ledger, ProcessId id, Examples& examples) {
  const Process& process = ledger.processes[id];
  const auto path = [&](StackId stack) { return ledger.stacks.PathOf(stack); };
  const auto add = [&](const std::string& trait, uint64_t amount = 0) {
    examples.Add(id, process, trait, amount);
  };
  const std::string started = fmt::format("started {}", path(process.started_by));
  add(started, process.peak_memory ? process.peak_memory->resident : 0);
  if (process.ending.failed()) {
    add(fmt::format("{} ended {} {}", started, static_cast<int>(process.ending.how),
                    process.ending.code));
  }
  if (ledger.nccl != nullptr && ledger.nccl->logs.contains(id)) add("nccl");
  if (!process.whole()) add("lost records");
  if (process.untraced_fds != 0) add("untraced", process.untraced_fds);
  if (!process.memory.copied.empty()) add("copied", process.memory.copied.points().back().high);
  for (const CardUse& use : process.cards)
    add(fmt::format("card {} {}", use.card, path(use.context.value_or(0))), use.peak_bytes);
  for (const Misuse& misuse : process.misuses)
    add(fmt::format("misuse {} {}", misuse.call, path(misuse.stack)));
  for (const auto& [resource, account] : process.accounts) {
    const bool heap = ResourceNamed(resource).table == ResourceTable::kHeap;
    for (const Tally& tally : account.tallies) {
      const uint64_t peak = tally.peak.count;
      if (!tally.inherited && peak >= kLeastGrowth && !heap)
        add(fmt::format("held {} {}", resource, path(tally.stack)), peak);
    }
    if (heap) add(started + " heap", account.peak.bytes);
  }
}

// Those that are unfinished, the latest to finish, and examples of every sort.
std::vector<bool> Wanted(HostReplay& host, size_t recent) {
  const Ledger& ledger = host.ledger();
  std::vector<bool> wanted(ledger.processes.size());
  std::vector<std::pair<Time, ProcessId>> finished;
  Examples examples;
  for (const HostReplay::Writer& writer : host.writers()) {
    if (!writer.process || writer.dropped) continue;
    const ProcessId id = *writer.process;
    wanted[id] = host.ImageOf(id) != nullptr || id == 0;
    if (host.ImageOf(id) == nullptr) finished.emplace_back(ledger.processes[id].ending.time, id);
    AddTraits(ledger, id, examples);
  }
  for (const Failure& failure : ledger.failures) {
    examples.Add(failure.process, ledger.processes[failure.process],
                 fmt::format("failed {} {} {} {}", failure.call, failure.error,
                             ledger.stacks.PathOf(failure.stack), failure.recovered));
  }
  examples.Mark(wanted);
  std::ranges::sort(finished, std::greater());
  finished.resize(std::min(finished.size(), recent));
  for (const auto& [time, id] : finished) wanted[id] = true;
  return wanted;
}

// The times, in order, at which a report shows what the whole host held.
std::vector<Time> SharedMoments(const Ledger& ledger) {
  std::vector<Time> moments;
  for (const Failure& failure : ledger.failures) {
    const Shortage shortage = failure.shortage;
    if (shortage != Shortage::kFds && shortage != Shortage::kShmName &&
        shortage != Shortage::kPeer && shortage != Shortage::kDisk)
      moments.push_back(failure.scene->time);
  }
  for (const Card& card : ledger.cards) {
    if (card.peak != nullptr) moments.push_back(card.peak->time);
  }
  for (const MemoryScope& scope : ledger.memory_scopes) {
    moments.insert(moments.end(), {scope.peak.time, scope.last.time});
    for (const MemoryMoment& moment : scope.before_kills) moments.push_back(moment.time);
  }
  std::ranges::sort(moments);
  return moments;
}

// A process needs its parent and its other images.
void KeepKin(const Ledger& ledger, std::vector<Kept>& kept) {
  const auto raise = [&](std::optional<ProcessId> id, Kept level) {
    if (id) kept[*id] = std::max(kept[*id], std::min(level, Kept::kWhole));
  };
  for (auto id = static_cast<ProcessId>(kept.size()); id-- > 0;) {
    const Process& process = ledger.processes[id];
    if (process.successor) raise(id, kept[*process.successor]);
    raise(process.parent, kept[id]);
  }
  for (ProcessId id = 0; id < kept.size(); ++id) raise(ledger.processes[id].successor, kept[id]);
}

// It erases the failures of the others.
std::vector<Kept> Choose(HostReplay& host, size_t recent) {
  Ledger& ledger = host.ledger();
  const std::vector<bool> wanted = Wanted(host, recent);
  std::erase_if(ledger.failures, [&](const Failure& failure) { return !wanted[failure.process]; });
  Archive mentions(host.now());
  mentions(ledger.failures, ledger.memory_scopes);
  for (Card& card : ledger.cards) mentions(card.peak);
  for (ProcessId id : host.segments().CreatorsOfLiving()) mentions(ProcessRef(id));
  for (ProcessId id : host.disks().Writers()) mentions(ProcessRef(id));
  for (ProcessId id = 0; id < wanted.size(); ++id) {
    if (wanted[id]) mentions(ledger.processes[id].promises_at_end);
  }
  const std::vector<Time> moments = SharedMoments(ledger);
  std::vector<Kept> kept(wanted.size());
  for (ProcessId id = 0; id < kept.size(); ++id) {
    const Process& process = ledger.processes[id];
    const auto seen = std::ranges::lower_bound(moments, process.start);
    if (mentions.Refers(Archive::kProcesses, id)) kept[id] = Kept::kName;
    if (seen != moments.end() && *seen <= process.ending.time) kept[id] = Kept::kWhole;
    if (wanted[id]) kept[id] = Kept::kWithFailures;
  }
  KeepKin(ledger, kept);
  return kept;
}

void CountOnly(HostReplay& host, HostReplay::Writer& writer) {
  if (std::exchange(writer.dropped, true)) return;
  const Process& process = host.ledger().processes[*writer.process];
  HostReplay::Dropped& dropped = host.dropped();
  ++dropped.sums.processes;
  dropped.sums.failed += process.ending.failed() ? 1 : 0;
  AddTo(dropped.calls, writer.calls);
  for (const auto& [resource, account] : process.accounts) {
    if (account.acquired + account.released != 0)
      dropped.Add(resource, {account.acquired, account.released});
  }
}

void ForgetDetails(Process& process) {
  for (auto& [resource, account] : process.accounts) account.tallies.clear();
  process.memory = {.forked = process.memory.forked, .place = process.memory.place};
  process.heap.sources.clear();
  process.misuses.clear();
  process.looks = {};
  process.stalls = {};
  process.items_at_end.clear();
}

// A program may set a variable in every step. A report asks what it was first, last, or at a
// failure.
void ForgetChanges(const Ledger& ledger, std::vector<VariableChange>& changes) {
  constexpr size_t kLatestKept = 64;
  std::vector<VariableChange> kept;
  for (size_t i = 0; i < changes.size(); ++i) {
    const auto during = [&](const Failure& failure) {
      return changes[i].time <= failure.time && failure.time <= changes[i + 1].time;
    };
    if (i == 0 || i + kLatestKept >= changes.size() || std::ranges::any_of(ledger.failures, during))
      kept.push_back(changes[i]);
  }
  changes = std::move(kept);
}

void ForgetOldSockets(SocketOwners& sockets, size_t most) {
  if (sockets.size() <= most) return;
  std::vector<Time> times;
  for (const auto& [name, owner] : sockets) times.push_back(owner.second);
  std::ranges::sort(times, std::greater());
  std::erase_if(sockets, [&](const auto& socket) { return socket.second.second <= times[most]; });
}

}  // namespace

void Forget(HostReplay& host, Generosity generosity) {
  const std::vector<Kept> kept = Choose(host, generosity.processes);
  std::vector<bool> dropped(kept.size());
  for (HostReplay::Writer& writer : host.writers()) {
    if (!writer.process) continue;
    writer.place->family.ForgetUntraced();
    const Kept level = kept[*writer.process];
    if (level == Kept::kSums) CountOnly(host, writer);
    dropped[*writer.process] = writer.dropped;
    Process& process = host.ledger().processes[*writer.process];
    if (level < Kept::kWhole) ForgetDetails(process);
    if (level < Kept::kWhole || !generosity.marks) process.marks.clear();
    for (auto& [name, changes] : process.changed_variables) ForgetChanges(host.ledger(), changes);
    if (level >= Kept::kWhole && generosity.charts) continue;
    for (auto& [resource, account] : process.accounts)
      account.closed() ? account.history.Restore({}) : account.history.Restart(host.now());
  }
  host.segments().ForgetDead(generosity.names, dropped);
  ForgetOldSockets(host.sockets(), generosity.names);
}

}  // namespace gputrace
