#include "tools/views/timeline_scopes.h"

#include <algorithm>
#include <map>

#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/ledger/less.h"
#include "tools/ledger/resource.h"
#include "tools/views/timeline.h"
#include "trace_format/gpu.h"

namespace gputrace {
namespace {

// An account does not tell cards apart, so what lies on several has no one card.
std::optional<CardId> OnlyCard(const Process& process) {
  if (process.cards.size() == 1) return process.cards[0].card;
  std::optional<CardId> only;
  for (const CardUse& use : process.cards) {
    if (use.peak_bytes == 0) continue;
    if (only) return std::nullopt;
    only = use.card;
  }
  return only;
}

const ShmStore* StoreOf(const Ledger& ledger, const Process& process) {
  const auto store = std::ranges::find_if(ledger.stores, [&](const ShmStore& at) {
    return at.host == process.host && at.device == process.shm_device;
  });
  return store != ledger.stores.end() ? &*store : nullptr;
}

bool HasCourse(const Process& process, const Account& account) {
  const History::Chart& course = account.history.chart();
  return !course.total.steps().empty() && (!course.partial || course.start < process.ending.time);
}

struct Peak {
  uint64_t all = 0;
  uint64_t own = 0;
};

// Tensors are GPU memory, even in a cache that was made before an attach.
std::map<std::string, Peak> PeaksOf(const Process& process) {
  std::map<std::string, Peak> peaks;
  for (const auto& [resource, account] : process.accounts) {
    if (!HasCourse(process, account)) continue;
    const bool in_bytes = ResourceNamed(resource).in_bytes;
    const auto weight = [&](Amount amount) { return in_bytes ? amount.bytes : amount.count; };
    uint64_t own = weight(account.peak);
    for (const auto& tally : account.tallies) {
      if (tally.inherited) own = Less(own, weight(account.AtPeak(tally)));
    }
    Peak& peak = peaks[resource == format::kTensor ? std::string(format::kGpuMemory) : resource];
    peak = {std::max(peak.all, weight(account.peak)), std::max(peak.own, own)};
  }
  return peaks;
}

void AddAccounts(const Ledger& ledger, std::vector<TimelineScope>& scopes) {
  std::map<std::pair<std::optional<CardId>, const ShmStore*>, size_t> shared;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    for (const auto& [resource, peak] : PeaksOf(process)) {
      const auto card = resource == format::kGpuMemory ? OnlyCard(process) : std::nullopt;
      const ShmStore* store = resource == format::kShm ? StoreOf(ledger, process) : nullptr;
      size_t index = scopes.size();
      if (card || store != nullptr) index = shared.try_emplace({card, store}, index).first->second;
      if (index == scopes.size())
        scopes.push_back({.resource = resource, .card = card, .store = store});
      scopes[index].processes.insert(id);
      scopes[index].peak += peak.all;
      scopes[index].own_peak += peak.own;
    }
  }
}

void AddHostMemory(const Ledger& ledger, std::vector<TimelineScope>& scopes) {
  std::vector<TimelineScope> places(ledger.monitors.size(), {std::string(kHostMemory)});
  for (size_t place = 0; place < places.size(); ++place)
    places[place].memory = TightestAtPeak(ledger, place);
  for (const OomVerdict& kill : FindOomKills(ledger)) {
    if (kill.scope != nullptr) places[kill.scope->place].memory = kill.scope;
  }
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    const Series& anonymous = process.memory.anonymous;
    if (anonymous.empty() || process.ending.time < ledger.stretch.from) continue;
    // One sample is no course.
    const uint64_t own = Less(anonymous.High(0, ledger.end), process.memory.inherited);
    if (anonymous.points().size() > 1) scopes.push_back({std::string(kProcessMemory), {id}, own});
    TimelineScope& place = places[process.memory.place];
    if (place.memory == nullptr || !place.memory->Holds(process.memory)) continue;
    place.processes.insert(id);
    place.peak = place.memory->peak.job();
  }
  std::ranges::copy_if(places, std::back_inserter(scopes),
                       [](const TimelineScope& place) { return place.peak != 0; });
}

std::set<std::string_view> ResourcesOf(const Finding& finding) {
  std::set<std::string_view> resources;
  if (finding.parting != nullptr) return resources;
  if (!finding.holders.empty()) {
    const std::string& held = finding.holders[0].resource;
    if (held != kHostMemory) resources.insert(held == format::kTensor ? format::kGpuMemory : held);
  }
  if (finding.kind == "fd-exhaustion") resources.insert(format::kFd);
  if (finding.kind.starts_with("shm-")) resources.insert(format::kShm);
  if (finding.kind == "gpu-oom")
    resources.insert(finding.cause == "host-side" ? format::kPinnedMemory : format::kGpuMemory);
  if (finding.kind == kHostOom || finding.cause == "copy-on-write") resources.insert(kHostMemory);
  if (finding.kind.starts_with("host-")) resources.insert(kProcessMemory);
  return resources;
}

void Connect(const Finding& finding, size_t index, std::vector<TimelineScope>& scopes) {
  const std::set<std::string_view> resources = ResourcesOf(finding);
  std::set<ProcessId> named;
  if (finding.failure) named.insert(finding.failure->process);
  if (!finding.holders.empty()) named.insert(finding.holders[0].process);
  for (TimelineScope& scope : scopes) {
    if (!resources.contains(scope.resource)) continue;
    const auto names =
        std::ranges::any_of(named, [&](auto id) { return scope.processes.contains(id); });
    const auto involved = [&](ProcessId id) { return finding.processes.contains(id); };
    if (names || std::ranges::any_of(scope.processes, involved)) scope.findings.push_back(index);
    scope.named |= names;
  }
}

}  // namespace

std::vector<TimelineScope> TimelineScopes(const Ledger& ledger,
                                          const std::vector<Finding>& findings) {
  std::vector<TimelineScope> scopes;
  AddAccounts(ledger, scopes);
  AddHostMemory(ledger, scopes);
  for (size_t index = 0; index < findings.size(); ++index) Connect(findings[index], index, scopes);
  std::ranges::stable_sort(scopes, {}, [](const TimelineScope& scope) {
    return std::tuple(!scope.named, scope.findings.empty() ? SIZE_MAX : scope.findings[0],
                      ~scope.own_peak, ~scope.peak);
  });
  return scopes;
}

}  // namespace gputrace
