#include "tools/views/timeline_scopes.h"

#include <algorithm>
#include <map>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"
#include "tools/views/timeline.h"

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
std::map<ResourceId, Peak> PeaksOf(const Process& process) {
  std::map<ResourceId, Peak> peaks;
  for (const auto& [resource, account] : AccountsOf(process)) {
    if (!HasCourse(process, account)) continue;
    const bool in_bytes = resource->in_bytes();
    const auto weight = [&](Amount amount) { return in_bytes ? amount.bytes : amount.count; };
    uint64_t own = weight(account.peak);
    for (const auto& tally : account.tallies) {
      if (tally.inherited) own = Less(own, weight(account.AtPeak(tally)));
    }
    Peak& peak = peaks[resource == resources::kTensor ? resources::kGpuMemory : resource];
    peak = {std::max(peak.all, weight(account.peak)), std::max(peak.own, own)};
  }
  return peaks;
}

void AddAccounts(const Ledger& ledger, std::vector<TimelineScope>& scopes) {
  std::map<std::pair<std::optional<CardId>, const ShmStore*>, size_t> shared;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    for (const auto& [resource, peak] : PeaksOf(process)) {
      const auto card = resource == resources::kGpuMemory ? OnlyCard(process) : std::nullopt;
      const ShmStore* store = resource == resources::kShm ? StoreOf(ledger, process) : nullptr;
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
  std::vector<TimelineScope> places(ledger.monitors.size(), {resources::kHostMemory});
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
    if (anonymous.points().size() > 1) scopes.push_back({resources::kProcessMemory, {id}, own});
    TimelineScope& place = places[process.memory.place];
    if (place.memory == nullptr || !place.memory->Holds(process.memory)) continue;
    place.processes.insert(id);
    place.peak = place.memory->peak.job();
  }
  std::ranges::copy_if(places, std::back_inserter(scopes),
                       [](const TimelineScope& place) { return place.peak != 0; });
}

std::set<ResourceId> ChartsOf(const Finding& finding) {
  std::set<ResourceId> charts;
  if (finding.parting != nullptr) return charts;
  if (!finding.holders.empty() && finding.holders[0].resource != resources::kHostMemory) {
    const ResourceId held = finding.holders[0].resource;
    charts.insert(held == resources::kTensor ? resources::kGpuMemory : held);
  }
  for (const ResourceId* chart : {finding.cause->kind->chart, finding.cause->chart}) {
    if (chart != nullptr) charts.insert(*chart);
  }
  return charts;
}

void Connect(const Finding& finding, size_t index, std::vector<TimelineScope>& scopes) {
  const std::set<ResourceId> charts = ChartsOf(finding);
  std::set<ProcessId> named;
  if (finding.failure) named.insert(finding.failure->process);
  if (!finding.holders.empty()) named.insert(finding.holders[0].process);
  for (TimelineScope& scope : scopes) {
    if (!charts.contains(scope.resource)) continue;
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
