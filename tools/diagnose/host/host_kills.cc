#include "tools/diagnose/host/host_kills.h"

#include <algorithm>
#include <csignal>
#include <map>

#include "tools/ledger/less.h"
#include "tools/ledger/place_scopes.h"

namespace gputrace {
namespace {

using How = Ending::How;

// The kernel counts a kill and then sends the signal. The victim loses its memory at once, as far
// as /proc shows, and is dead when all that is freed.
constexpr Time kLastSign = 250 * kMillisecond;
constexpr Time kDying = 2 * kSecond;
constexpr uint64_t kFreedPerSecond = 1 << 30;
// Samples are at most 10 s apart, unless the monitor is short of time.
constexpr Time kStale = 30 * kSecond;
// Shares of a limit. A busy machine runs fuller than a job's own cgroup without coming to harm.
constexpr double kCgroupFull = 0.9;
constexpr double kMachineFull = 0.95;
// The monitor looks about this often, so growth may have gone on for this long unseen.
constexpr Time kUnseen = 500 * kMillisecond;
// Slurm and Kubernetes wait 30 s between SIGTERM and SIGKILL unless set to wait longer.
constexpr Time kGrace = 300 * kSecond;

bool MayHaveBeenKilled(const Ledger& ledger, const Process& process) {
  const Ending& ending = process.ending;
  if (ending.how == How::kUnknown) return !ledger.monitors[process.memory.place].finished;
  return ending.how == How::kVanished || (ending.how == How::kSignalled && ending.code == SIGKILL);
}

uint64_t SizeOf(const Process& process) {
  return process.memory.resident.High(process.ending.time - kDying, process.ending.time);
}

bool Fits(const Ledger& ledger, const Process& process, const MemoryScope::Kills& kills) {
  const auto freeing = static_cast<Time>(
      std::min<uint64_t>(SizeOf(process) / kFreedPerSecond, kStale / kSecond) * kSecond);
  // If nobody saw it end, its ending has the time of its last sign of life.
  const bool unseen =
      process.ending.how != How::kSignalled && !ledger.monitors[process.memory.place].finished;
  return process.ending.time >= kills.from - (unseen ? kStale : 0) &&
         process.ending.time <= kills.to + kDying + freeing &&
         process.memory.last_sampled <= kills.to + kLastSign;
}

const MemoryScope* OwnCgroup(const Ledger& ledger, const Process& process) {
  const MemoryScope* own = nullptr;
  for (const MemoryScope& scope : ScopesOf(ledger, process.memory.place)) {
    if (scope.machine() || !scope.Holds(process.memory)) continue;
    if (own == nullptr || scope.path.size() > own->path.size()) own = &scope;
  }
  return own;
}

// A monitor that is short of time samples a process more often than its limits.
double Fullness(const MemoryScope& scope, const MemoryMoment& moment, const Process& process) {
  const bool known = scope.used.points()[0].time <= moment.time - kUnseen;
  const uint64_t unseen = known ? Less(moment.used, scope.used.At(moment.time - kUnseen)) : 0;
  const Series& own = process.memory.anonymous;
  const uint64_t later =
      &moment == &scope.last ? Less(own.At(process.ending.time), own.At(moment.time)) : 0;
  return (static_cast<double>(moment.used) + static_cast<double>(std::max(unseen, later))) /
         (static_cast<double>(moment.limit) + static_cast<double>(moment.swap_left));
}

void SortBySize(const Ledger& ledger, std::vector<ProcessId>& ids) {
  std::ranges::stable_sort(ids, std::greater(),
                           [&](ProcessId id) { return SizeOf(ledger.processes[id]); });
}

}  // namespace

const MemoryScope* WitnessOf(const Ledger& ledger, ProcessId id) {
  const Process& process = ledger.processes[id];
  const MemoryScope* own = OwnCgroup(ledger, process);
  const MemoryScope* witness = nullptr;
  for (const MemoryScope& scope : ScopesOf(ledger, process.memory.place)) {
    // Version 1 counts a kill only in the victim's own cgroup.
    if (!scope.Holds(process.memory) ||
        (scope.kind == format::MemoryScopeKind::kCgroupV1 && &scope != own)) {
      continue;
    }
    const bool saw_end =
        process.ending.over() && scope.kills_known_until > process.ending.time &&
        (process.ending.how == How::kSignalled || ledger.monitors[scope.place].finished ||
         scope.last.time > process.memory.last_sampled + kStale);
    const bool saw_kill = std::ranges::any_of(
        scope.kills, [&](const auto& kills) { return Fits(ledger, process, kills); });
    if ((saw_end || saw_kill) && (witness == nullptr || scope.path.size() > witness->path.size()))
      witness = &scope;
  }
  return witness;
}

OomVerdict Circumstances(const Ledger& ledger, ProcessId id) {
  const Process& process = ledger.processes[id];
  OomVerdict verdict;
  double fullest = -1;
  for (const MemoryScope& scope : ScopesOf(ledger, process.memory.place)) {
    if (!scope.Holds(process.memory) || scope.used.empty()) continue;
    const auto consider = [&](const MemoryMoment& moment) {
      if (moment.limit == 0 || std::abs(process.ending.time - moment.time) > kStale ||
          std::ranges::count(moment.shares, id, &MemoryMoment::Share::process) == 0) {
        return;
      }
      const double fullness = Fullness(scope, moment, process);
      if (fullness < fullest) return;
      fullest = fullness;
      verdict = {.scope = &scope,
                 .moment = &moment,
                 .full = fullness >= (scope.machine() ? kMachineFull : kCgroupFull)};
    };
    std::ranges::for_each(scope.before_kills, consider);
    consider(scope.last);
  }
  return verdict;
}

bool WasToldToStop(const Ledger& ledger, ProcessId id) {
  const Process& process = ledger.processes[id];
  return std::ranges::any_of(ScopesOf(ledger, process.memory.place), [&](const MemoryScope& scope) {
    return scope.Holds(process.memory) && scope.told_to_stop >= process.ending.time - kGrace;
  });
}

std::vector<OomVerdict> FindOomKills(const Ledger& ledger) {
  std::map<const MemoryScope::Kills*, std::vector<ProcessId>> counted;
  std::map<const MemoryScope*, std::vector<ProcessId>> probable;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    if (!MayHaveBeenKilled(ledger, process) || process.ending.time < ledger.stretch.from) continue;
    const OomVerdict before = Circumstances(ledger, id);
    const MemoryScope* witness = WitnessOf(ledger, id);
    if (witness == nullptr) {
      if (before.full && !WasToldToStop(ledger, id) && !process.ending.exit_lost)
        probable[before.scope].push_back(id);
      continue;
    }
    // A wider count also has the kills of other jobs at their own limits.
    if (witness != OwnCgroup(ledger, process) && !before.full) continue;
    const auto kills = std::ranges::find_if(
        witness->kills, [&](const auto& these) { return Fits(ledger, process, these); });
    if (kills != witness->kills.end()) counted[&*kills].push_back(id);
  }

  // The kernel picks the largest, and a launcher may then kill the rest.
  std::vector<OomVerdict> verdicts;
  const auto add = [&](std::vector<ProcessId>& victims, uint64_t count, bool certain) {
    SortBySize(ledger, victims);
    victims.resize(std::clamp<uint64_t>(count, 1, victims.size()));
    OomVerdict& verdict = verdicts.emplace_back(Circumstances(ledger, victims[0]));
    verdict.victims = victims;
    verdict.counted = certain;
  };
  for (auto& [kills, victims] : counted) add(victims, kills->count, true);
  for (auto& [scope, victims] : probable) {
    if (std::ranges::count(verdicts, scope, &OomVerdict::scope) == 0) add(victims, 1, false);
  }
  std::ranges::sort(verdicts, {}, [&](const OomVerdict& verdict) {
    return std::pair(ledger.processes[verdict.victims[0]].ending.time, verdict.victims[0]);
  });
  return verdicts;
}

}  // namespace gputrace
