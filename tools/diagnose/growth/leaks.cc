// Leaks, as one finding for each line that leaks.
#include <algorithm>
#include <map>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/growth/facts.h"
#include "tools/diagnose/growth/leak_forecast.h"
#include "tools/diagnose/suppressions.h"

namespace gputrace {
namespace {

Finding Accused(const Blame& blame, const Leak& leak, std::vector<Holder> holders,
                bool with_others) {
  Finding finding = {.cause = &causes::kGrowing, .severity = leak.severity, .time = leak.from};
  const Site& site = holders[0].site;
  finding.facts.Set(
      PileUp{{leak.process, leak.amount, leak.to - leak.from, leak.excuse, with_others},
             std::ranges::all_of(holders,
                                 [&](const Holder& holder) { return SameSite(holder.site, site); }),
             leak.gain.count == 0 && leak.gain.bytes != 0});
  if (IsHandle(leak.resource))
    finding.identity = {.site = SiteKey(site), .resource = leak.resource};
  blame.Accuse(finding, std::move(holders));
  return finding;
}

// `leaks` are of one site, and the first says it best.
Finding Explain(const Blame& blame, const std::vector<Leak>& leaks,
                const LeakForecasts& forecasts) {
  const Leak& first = leaks[0];
  std::vector<Holder> all;
  std::vector<Finding> effects;  // The pipes, semaphores and threads that come with each worker.
  for (const Leak& leak : leaks) {
    std::vector<Holder> holders = blame.Holders(leak.resource, leak.holdings, leak.unit);
    all.insert(all.end(), holders.begin(), holders.end());
    if (first.resource == resources::kProcesses && &leak != &first &&
        leak.resource != resources::kJoinableThread)
      effects.push_back(Accused(blame, leak, std::move(holders), false));
  }
  std::optional<LeakForecasts::Outlook> outlook;
  if (first.excuse == Excuse::kNone) outlook = forecasts.Of(leaks);
  Finding finding = Accused(blame, first, std::move(all), outlook && outlook->with_others);
  if (outlook) finding.forecast = outlook->forecast;
  finding.effects = std::move(effects);
  return finding;
}

// A shared tensor is an fd, a segment and a mapping, and one leak. So is a worker with its pipes
// and threads. Each sort of handle is its own.
void AddStories(const Blame& blame, std::vector<Leak> leaks,
                std::vector<std::vector<Leak>>& found) {
  std::map<std::tuple<std::string, ResourceId, std::optional<size_t>>, std::vector<Leak>> stories;
  for (Leak& leak : leaks) {
    const Act act = {leak.process, leak.holdings[0].stack};
    const std::string site = SiteKey(blame.SiteOf(act));
    stories[{site, IsHandle(leak.resource) ? leak.resource : ResourceId(), RuleFor(blame, act)}]
        .push_back(std::move(leak));
  }
  const size_t known = found.size();
  for (auto& [key, story] : stories) {
    std::ranges::stable_sort(story, {}, [](const Leak& leak) {
      return std::pair(
          leak.severity == Severity::kNote,
          leak.resource == resources::kMapping || leak.resource == resources::kJoinableThread);
    });
    found.push_back(std::move(story));
  }
  std::stable_sort(found.begin() + static_cast<ptrdiff_t>(known), found.end(),
                   [](const auto& a, const auto& b) { return a[0].gain.bytes > b[0].gain.bytes; });
}

}  // namespace

std::vector<Finding> DiagnoseLeaks(const Blame& blame) {
  const auto& processes = blame.ledger().processes;
  std::vector<std::vector<ProcessId>> children(processes.size());
  std::vector<bool> by_exec(processes.size());
  for (const Process& process : processes) {
    if (process.successor) by_exec[*process.successor] = true;
  }
  for (ProcessId id = 0; id < processes.size(); ++id) {
    const Process& child = processes[id];
    if (!child.parent || by_exec[id] || child.started_by == 0) continue;
    const Process& program = processes[blame.ledger().LastImage(id)];
    // A launcher starts each rank once.
    if (program.rank == processes[*child.parent].rank) children[*child.parent].push_back(id);
  }
  std::vector<std::vector<Leak>> stories;
  for (ProcessId id = 0; id < processes.size(); ++id)
    AddStories(blame, FindLeaks(blame, id, children[id]), stories);
  const LeakForecasts forecasts(blame, stories);
  std::vector<Finding> findings;
  findings.reserve(stories.size());
  for (const auto& story : stories) findings.push_back(Explain(blame, story, forecasts));
  return findings;
}

}  // namespace gputrace
