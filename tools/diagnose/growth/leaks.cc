// Tells of leaks, one finding for each line that leaks.
#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/growth/leak_forecast.h"
#include "tools/diagnose/limits/thread_cure.h"
#include "tools/diagnose/suppressions.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A tensor that is replaced by a larger one in each step, as by torch.cat.
bool IsExtended(const Leak& leak) { return leak.gain.count == 0 && leak.gain.bytes != 0; }

std::string Cure(const Blame& blame, const Leak& leak, const Holder& top) {
  if (IsThread(top.resource)) return ThreadCure(blame, top);
  if (top.what == kSharedTensor)
    return "Keep tensor.clone() or tensor.tolist(), not the shared tensor itself.";
  if (top.resource == resources::kTensor && IsExtended(leak)) {
    return "Each step replaces it with a larger one. Move each piece to the CPU and join them "
           "once, "
           "or keep only the last few.";
  }
  return std::string(top.resource->cure);
}

Finding Headline(const Blame& blame, const Leak& leak, const Holder& top) {
  const bool sized = leak.amount.bytes != 0 && !IsThread(leak.resource);
  const std::string what = Count(leak.amount.count, top.what) +
                           (sized ? fmt::format(" ({})", Bytes(leak.amount.bytes)) : "");
  const std::string who = blame.Who(leak.process);
  return {.cause = &causes::kGrowing,
          .severity = leak.severity,
          .summary = leak.excuse == Excuse::kNone
                         ? fmt::format("Leak: {} and still growing ({})", what, who)
                         : fmt::format("For a while, {} piled up ({})", what, who),
          .time = leak.from};
}

// The pipes, semaphores and threads that come with each worker.
void AddWorkersEffects(const Blame& blame, const std::vector<Leak>& leaks, Finding& finding) {
  std::set<std::string> things;  // A semaphore is a segment and a mapping.
  for (const Leak& leak : std::span(leaks).subspan(1)) {
    if (leak.resource == resources::kJoinableThread) continue;
    std::vector<Holder> holders = blame.Holders(leak.resource, leak.holdings, leak.unit);
    for (const Holder& holder : holders) things.insert(Count(holder.amount.count, holder.what));
    Finding& effect = finding.effects.emplace_back(Headline(blame, leak, holders[0]));
    blame.Accuse(effect, std::move(holders));
  }
  if (!things.empty())
    finding.evidence.push_back({fmt::format("With them came {}.", fmt::join(things, ", "))});
}

// `leaks` are of one site, and the first says it best.
Finding Explain(const Blame& blame, const std::vector<Leak>& leaks,
                const LeakForecasts& forecasts) {
  std::vector<Holder> holders;
  for (const Leak& leak : leaks) {
    for (Holder& holder : blame.Holders(leak.resource, leak.holdings, leak.unit))
      holders.push_back(std::move(holder));
  }
  const Leak& leak = leaks[0];
  const Holder& top = holders[0];
  const bool one_line = std::ranges::all_of(
      holders, [&](const Holder& holder) { return SiteKey(holder.site) == SiteKey(top.site); });
  Finding finding = Headline(blame, leak, top);
  finding.evidence.push_back(
      {fmt::format("{} for {} without levelling off, {} from",
                   leak.amount.count == 1 ? "It grew" : "They piled up",
                   Duration(leak.to - leak.from), one_line ? "all" : "more than any other line's"),
       top.site});
  if (!top.example.empty() && top.what != kSharedTensor)
    finding.evidence.push_back({fmt::format("One of them is {}.", top.example)});
  if (leak.resource == resources::kProcesses) AddWorkersEffects(blame, leaks, finding);
  if (leak.excuse == Excuse::kNone) {
    forecasts.AddTo(finding, leaks);
  } else {
    finding.evidence.push_back({std::string(Describe(leak.excuse))});
  }
  finding.advice = {Cure(blame, leak, top)};
  if (IsHandle(leak.resource))
    finding.identity = {.site = SiteKey(top.site), .resource = leak.resource};
  blame.Accuse(finding, std::move(holders));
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
