#include "tools/monitor/host_watch.h"

#include <algorithm>
#include <set>

#include "tools/ledger/less.h"
#include "tools/ledger/time.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

// Rest for each unit of work: together, 0.5% of a core. The kernel visits every page of a process
// for smaps_rollup, so that gets the most.
constexpr uint64_t kRestPerLook = 500;
constexpr uint64_t kRestPerArenas = 2000;
constexpr uint64_t kRestPerPages = 400;
// A job of a few seconds would get one reading at that pace, so the first tenth of a second or so
// of each sort of work comes sooner.
constexpr uint64_t kFirstRest = 20;
constexpr uint64_t kMoreRestPerMillisecond = 3;
// Refused threads wait for the monitor meanwhile.
constexpr uint64_t kSlice = 10 * kMillisecond;
constexpr uint64_t kBetweenLooks = 90 * kMillisecond;
// Samples may be 10 s apart, and a job can fill its cgroup in less.
constexpr uint64_t kJumpsPerLimit = 50;
// Less than this, counted twice or called by the wrong name, changes no report.
constexpr uint64_t kLeastShared = 16 << 20;
constexpr uint64_t kLeastChange = 1 << 20;

uint64_t Distance(uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); }

}  // namespace

void HostWatch::Pace::Run(const std::function<bool()>& work) {
  if (MonotonicNow() < next_) return;
  const uint64_t before = CpuTime();
  while (work() && CpuTime() - before < kSlice) {
  }
  const uint64_t cost = CpuTime() - before;
  spent_ += cost;
  next_ = MonotonicNow() +
          cost * std::min(rest_, kFirstRest + spent_ / kMillisecond * kMoreRestPerMillisecond);
}

HostWatch::HostWatch(TraceWriter& writer, const std::map<pid_t, WatchedProcess>& processes)
    : writer_(writer),
      processes_(processes),
      looks_(kRestPerLook),
      pages_(kRestPerPages),
      arenas_(kRestPerArenas) {}

void HostWatch::Follow(pid_t pid) {
  ScopeFiles& known = members_[pid].cgroup;
  const auto cgroup = CgroupOf(pid);
  if (!cgroup || cgroup->path == known.path) return;
  // An exiting process shows as in the root of version 1, and its cgroup may be gone in version 2.
  if (!known.path.empty() && (cgroup->path == "/" || cgroup->path.ends_with(" (deleted)"))) return;
  known = *cgroup;
  writer_.Write(MonotonicNow(), format::Cgroup{static_cast<uint64_t>(pid), known.path});
}

void HostWatch::FindScopes() {
  for (const auto& [pid, process] : processes_) Follow(pid);
  for (auto& [path, scope] : scopes_) scope.wanted = false;
  scopes_[""].wanted = true;
  std::set<std::string> seen;
  for (const auto& [pid, member] : members_) {
    if (!seen.insert(member.cgroup.path).second) continue;
    for (const ScopeFiles& files : mounts_.ScopesOf(member.cgroup)) {
      Scope& scope = scopes_[files.path];
      scope.files = files;
      scope.wanted = true;
    }
  }
}

void HostWatch::Look(bool always) {
  looked_at_ = MonotonicNow();
  std::vector<format::HostMemory> readings;
  uint64_t swap_left = UINT64_MAX;
  bool jumped = false;
  room_ = UINT64_MAX;
  for (auto& [path, scope] : scopes_) {
    const uint64_t began = MonotonicNow();
    auto reading = ReadScope(scope.files);
    if (!reading) continue;
    format::HostMemory& memory = reading->memory;
    memory.swap_left = std::min(memory.swap_left, swap_left);
    if (path.empty()) swap_left = memory.swap_left;
    if (scope.kills && reading->kills > *scope.kills) {
      const uint64_t now = MonotonicNow();
      writer_.Write(now, format::OomKill{path, reading->kills - *scope.kills, now - scope.read_at});
      jumped = true;
    }
    if (memory.counts_kills != 0) {
      scope.kills = reading->kills;
      scope.read_at = began;
    }
    jumped |= memory.limit != 0 &&
              Distance(memory.used, scope.used_written) > memory.limit / kJumpsPerLimit;
    if (memory.limit != 0) room_ = std::min(room_, Less(memory.limit, memory.used));
    readings.push_back(memory);
  }
  if (jumped) {
    for (const auto& [pid, process] : processes_) {
      if (const auto sample = process.Memory()) writer_.Write(MonotonicNow(), *sample);
    }
  } else if (!always) {
    return;
  }
  for (const format::HostMemory& memory : readings) {
    writer_.Write(MonotonicNow(), memory);
    scopes_[std::string(memory.path)].used_written = memory.used;
  }
  sampled_ = lost_members_ = false;
  // One that the job has left has now had its last reading.
  std::erase_if(scopes_, [](const auto& scope) { return !scope.second.wanted; });
}

void HostWatch::NoteSampled() {
  sampled_ = true;
  for (std::vector<pid_t>* owed : {&pages_owed_, &arenas_owed_}) {
    if (!owed->empty()) continue;
    for (const auto& [pid, process] : processes_) owed->push_back(pid);
  }
}

// Only where pages may be shared within the job.
bool HostWatch::ReadPages() {
  if (pages_owed_.empty()) return false;
  const auto process = processes_.find(pages_owed_.back());
  pages_owed_.pop_back();
  if (process == processes_.end() || processes_.size() < 2) return true;
  const format::Sample& last = process->second.last_sample();
  if (last.first_anonymous < kLeastShared && last.shared < kLeastShared) return true;
  if (const auto pages = PagesOf(process->first)) writer_.Write(MonotonicNow(), *pages);
  return true;
}

bool HostWatch::ReadArenas() {
  if (arenas_owed_.empty()) return false;
  const auto process = processes_.find(arenas_owed_.back());
  arenas_owed_.pop_back();
  if (process == processes_.end()) return true;
  const uint64_t anonymous = process->second.last_sample().anonymous;
  uint64_t& before = members_[process->first].anonymous_at_arenas;
  if (Distance(anonymous, before) < kLeastChange) return true;
  before = anonymous;
  if (const auto arenas = MallocArenasOf(process->first)) writer_.Write(MonotonicNow(), *arenas);
  return true;
}

void HostWatch::Step() {
  if (stop_signalled_ != 0) {
    stop_signalled_ = 0;
    writer_.Write(MonotonicNow(), format::ToldToStop{});
  }
  lost_members_ |=
      std::erase_if(members_, [&](auto& member) { return !processes_.contains(member.first); }) > 0;
  for (const auto& [pid, process] : processes_) {
    if (!members_.contains(pid)) Follow(pid);
  }
  if (sampled_ || MonotonicNow() > looked_at_ + kBetweenLooks) {
    looks_.Run([&] {
      if (sampled_) FindScopes();
      // A reading after a death shows that the count of kills stood still, if it did.
      Look(sampled_ || lost_members_);
      return false;
    });
  }
  if (!pages_owed_.empty()) pages_.Run([&] { return ReadPages(); });
  if (!arenas_owed_.empty()) arenas_.Run([&] { return ReadArenas(); });
}

}  // namespace gputrace
