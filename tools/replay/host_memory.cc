#include "tools/replay/host_memory.h"

#include <algorithm>
#include <csignal>

#include "tools/ledger/less.h"
#include "trace_format/gpu.h"

namespace gputrace {
namespace {

// A survey visits every tally, so there are no more of them than a series has room for.
constexpr Time kSurveysPerLife = 128;
// CPython's arenas were this size until 3.10.
constexpr uint64_t kLeastSource = 256 << 10;
// On a shared machine the OOM killer may strike others all day.
constexpr size_t kKillsKept = 64;

// The newest takes the place of the one before it once there are too many.
template <typename Item>
void Keep(std::vector<Item>& items, const Item& item) {
  if (items.size() == kKillsKept) items.erase(items.begin() + kKillsKept / 2);
  items.push_back(item);
}

void KeepMoment(MemoryScope& scope, const MemoryMoment& moment) {
  if (scope.before_kills.empty() || scope.before_kills.back().time < moment.time)
    Keep(scope.before_kills, moment);
}

// The kernel has no figure for anonymous pages that others map too. Each of these is an upper
// bound, so copies are never overstated. Such pages are dirty, and count half at most.
uint64_t StillShared(const format::Pages& pages) {
  if (pages.proportional_anonymous == 0) return pages.shared_dirty;
  const uint64_t of_others = Less(pages.anonymous, pages.proportional_anonymous);
  const uint64_t dirty = Less(pages.shared_dirty, Less(pages.shared, pages.proportional_shared));
  return std::clamp(dirty, of_others, std::max(of_others, 2 * of_others));
}

uint64_t LiveBytes(const Process& process, std::string_view resource) {
  const auto account = process.accounts.find(resource);
  return account != process.accounts.end() ? account->second.live.bytes : 0;
}

bool WasKilled(const Ending& ending) {
  return ending.how == Ending::How::kVanished ||
         (ending.how == Ending::How::kSignalled && ending.code == SIGKILL);
}

}  // namespace

void HostMemoryTable::Begin(ProcessId id, bool forked, std::optional<ProcessId> replaced) {
  Process& process = ledger_.processes[id];
  process.memory.forked = forked;
  process.memory.place = place_;
  if (const auto origin = replaced ? replaced : process.parent)
    process.memory.cgroup = ledger_.processes[*origin].memory.cgroup;
}

void HostMemoryTable::Survey(Process& process, Running& running) const {
  for (const std::string_view resource : {format::kMapping, format::kShm, format::kPinnedMemory}) {
    const auto account = process.accounts.find(resource);
    if (account == process.accounts.end() || account->second.closed()) continue;
    const std::vector<Tally>& tallies = account->second.tallies;
    for (size_t i = 0; i < tallies.size(); ++i) {
      const Tally& tally = tallies[i];
      const std::pair key(resource, i);
      if (tally.inherited || (tally.live.bytes < kLeastSource && !running.sources.contains(key)))
        continue;
      std::vector<MemorySource>& sources = process.memory.sources;
      const auto [entry, added] = running.sources.try_emplace(key, sources.size());
      if (added) sources.push_back({resource, tally.stack, tally.what, tally.example});
      MemorySource& source = sources[entry->second];
      if (source.bytes.At(now_) == tally.live.bytes) continue;
      source.count.Add(now_, tally.live.count);
      source.bytes.Add(now_, tally.live.bytes);
    }
  }
}

void HostMemoryTable::Observe(ProcessId id, const format::Sample& record) {
  Process& process = ledger_.processes[id];
  ProcessMemory& memory = process.memory;
  Running& running = running_[id];
  if (record.shared > running.sample.shared) running.shared_grew = now_;
  running.sample = record;
  memory.last_sampled = now_;
  if (memory.forked && memory.anonymous.empty())
    memory.inherited = record.first_anonymous != 0 ? record.first_anonymous : record.anonymous;
  if (process.teardown) return;
  memory.resident.Add(now_, record.resident);
  memory.anonymous.Add(now_, record.anonymous + record.swapped);
  memory.shared.Add(now_, record.shared);
  if (now_ < running.next_survey) return;
  running.next_survey = now_ + (now_ - process.start) / kSurveysPerLife;
  Survey(process, running);
}

// Proportional sizes add up only if they are of one moment. A process that touches others' pages
// takes over up to half of each, which those who were read before that still count as theirs.
void HostMemoryTable::ShareOut(Running& running, const format::Pages& record) {
  if (record.shared > running.sample.shared) running.shared_grew = now_;
  const uint64_t touched = Less(record.shared, running.pages.shared);
  const uint64_t gained = Less(record.proportional_shared, running.pages.proportional_shared);
  uint64_t taken = std::min(gained, Less(touched, gained));
  for (auto& [id, other] : running_) {
    if (taken == 0) break;
    if (&other == &running || other.pages_read >= running.shared_grew) continue;
    const uint64_t part = std::min(taken, other.shared_part);
    other.shared_part -= part;
    taken -= part;
  }
  running.pages = record;
  running.pages_read = now_;
  running.shared_part = record.proportional_shared;
}

void HostMemoryTable::Observe(ProcessId id, const format::Pages& record) {
  Process& process = ledger_.processes[id];
  Running& running = running_[id];
  ShareOut(running, record);
  if (!process.memory.forked || !process.parent || process.teardown) return;
  // What a parent has let go of, as a daemon's does, is the child's alone without being a copy.
  const auto parent = running_.find(*process.parent);
  const Process& origin = ledger_.processes[*process.parent];
  if (parent == running_.end() || origin.ending.over() || origin.teardown) return;
  running.copied =
      Less(std::min({process.memory.inherited, record.anonymous, parent->second.sample.anonymous}),
           StillShared(record));
  process.memory.copied.Add(now_, running.copied);
}

void HostMemoryTable::Observe(ProcessId id, const format::MallocArenas& record) {
  Process& process = ledger_.processes[id];
  if (!process.teardown) process.memory.arenas.Add(now_, record.bytes);
}

void HostMemoryTable::Observe(ProcessId id, const format::Cgroup& record) {
  ledger_.processes[id].memory.cgroup = record.path;
}

HostMemoryTable::Scope& HostMemoryTable::ScopeAt(std::string_view path) {
  Scope& scope = scopes_[std::string(path)];
  if (scope.result == nullptr) {
    scope.index = ledger_.memory_scopes.size();
    scope.result = &ledger_.memory_scopes.emplace_back(MemoryScope{place_, std::string(path)});
  }
  return scope;
}

// Segments that nobody has touched through a mapping are in no process's figures, and shared
// mappings that are no segments are in no account. The larger view is the nearer.
void HostMemoryTable::AddShares(const MemoryScope& scope, MemoryMoment& moment) const {
  uint64_t segments = 0;
  uint64_t proportional = 0;
  for (const auto& [id, running] : running_) {
    const Process& process = ledger_.processes[id];
    if (!scope.Holds(process.memory)) continue;
    const bool with_parent = process.parent && running_.contains(*process.parent);
    const uint64_t parents = with_parent ? Less(process.memory.inherited, running.copied) : 0;
    // The driver's pinned blocks are shared mappings to the kernel.
    const uint64_t pinned =
        std::min(LiveBytes(process, format::kPinnedMemory), running.sample.shared);
    moment.shares.push_back({id, Less(running.sample.anonymous, parents) + pinned});
    segments += LiveBytes(process, format::kShm);
    moment.shared = std::max(moment.shared, running.sample.shared - pinned);
    proportional += Less(std::min(running.shared_part, running.sample.shared), pinned);
  }
  moment.shared = std::max({moment.shared, segments, proportional});
}

void HostMemoryTable::Observe(const format::HostMemory& record) {
  std::erase_if(running_,
                [&](auto& entry) { return ledger_.processes[entry.first].ending.over(); });
  Scope& kept = ScopeAt(record.path);
  MemoryScope& scope = *kept.result;
  // The last reading may have come while the victim's memory was being freed.
  if (std::ranges::any_of(scope.last.shares, [&](const MemoryMoment::Share& share) {
        return WasKilled(ledger_.processes[share.process].ending);
      })) {
    KeepMoment(scope, kept.before_last);
    KeepMoment(scope, scope.last);
  }
  MemoryMoment moment = {now_, record.limit, record.used, record.cache, record.swap_left};
  AddShares(scope, moment);
  // A segment counts at its size until the monitor has looked at it.
  if (record.shared != 0) moment.shared = std::min(moment.shared, record.shared);
  scope.kind = record.kind;
  scope.limit = record.limit;
  scope.used.Add(now_, record.used);
  scope.shared.Add(now_, record.shared);
  scope.job.Add(now_, moment.job());
  if (record.counts_kills != 0) scope.kills_known_until = now_;
  if (moment.job() > scope.peak.job() || scope.peak.time < ledger_.stretch.from)
    scope.peak = moment;
  kept.before_last = std::exchange(scope.last, std::move(moment));
}

void HostMemoryTable::Observe(const format::OomKill& record) {
  MemoryScope& scope = *ScopeAt(record.path).result;
  const auto duration = static_cast<Time>(std::min<uint64_t>(record.duration, now_));
  Keep(scope.kills, {now_ - duration, now_, record.kills});
  KeepMoment(scope, scope.last);
}

void HostMemoryTable::ForgetPeaks() const {
  for (const auto& [path, scope] : scopes_) scope.result->peak = scope.result->last;
}

void HostMemoryTable::Observe(const format::ToldToStop&) {
  for (auto& [path, scope] : scopes_) scope.result->told_to_stop = now_;
}

}  // namespace gputrace
