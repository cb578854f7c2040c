// A leak is growth that does not level off: a high-water mark that rose steadily until the work
// ended. What happens after that, such as Python freeing the list that leaked, does not count.
#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/climb_shape.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/leak_forecast.h"
#include "tools/diagnose/suppressions.h"
#include "tools/diagnose/thread_cure.h"
#include "tools/diagnose/wording.h"
#include "tools/ledger/handle_names.h"
#include "tools/ledger/less.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

// How much growth, for how long, is not start-up. Libraries fill pools and queues as a short job
// begins, so what they acquire needs more evidence than what the user's own line does.
constexpr uint64_t kLeastCount = 16;
constexpr uint64_t kLeastHandles = 8;
constexpr Time kLeastSpan = 5 * kSecond;
constexpr Time kLeastDirectSpan = 50 * kMillisecond;
constexpr uint64_t kLargeCount = 100;
constexpr Time kLeastLargeSpan = 250 * kMillisecond;
// A few that were all given back may be a short job's whole work, or freed as main returned.
constexpr Time kLeastReturnedSpan = 500 * kMillisecond;
// Starting a pool of threads is slow on a busy machine, and may be a short job's whole work.
constexpr Time kLeastThreadSpan = kSecond;

struct Climb {
  Growth::Mark from;
  Growth::Mark to;
};

bool IsHandle(std::string_view resource) {
  return resource != format::kFd && resource != format::kShm && resource != format::kMapping &&
         resource != format::kTensor && !resource.ends_with("-memory") && !IsThread(resource);
}

std::optional<Climb> SteadyClimb(const Tally& tally, Time work_end) {
  const Growth& growth = tally.growth;
  const Growth::Mark& peak = growth.peak();
  // The first few may date from start-up, long before the leak began.
  const auto first = std::ranges::find_if(growth.marks(), [&](const Growth::Mark& mark) {
    return mark.count * 10 >= peak.count && mark.count >= 3;
  });
  if (first == growth.marks().end() || peak.count < first->count + 2) return std::nullopt;
  const Time span = peak.time - first->time;
  if (!LastedToTheEnd(span, work_end - peak.time)) return std::nullopt;
  // Code that has filled and emptied before is just filling again.
  if (growth.first_cycle() && span < (peak.time - *growth.first_cycle()) / 2) return std::nullopt;

  const auto count_at = [&](Time time) {
    const auto after = std::ranges::upper_bound(growth.marks(), time, {}, &Growth::Mark::time);
    return static_cast<double>(std::prev(after)->count);
  };
  const double at_one = count_at(first->time + span / 3);
  const double at_two = count_at(first->time + span / 3 * 2);
  const Thirds gains = {at_one - static_cast<double>(first->count), at_two - at_one,
                        static_cast<double>(peak.count) - at_two};
  // Over a few milliseconds the shape says more about the scheduler than about the program.
  const bool steady = span < kLeastDirectSpan || gains.steady();
  return steady ? std::optional(Climb{*first, peak}) : std::nullopt;
}

bool IsSuspect(const Blame& blame, const Process& process, std::string_view resource,
               const Tally& tally) {
  // The tensors inside the cache tell its story, and kernels are loaded as they are first needed.
  if (tally.what == kCacheSegment || resource == format::kGpuModule) return false;
  if (resource == format::kHeap) return false;  // It is judged by bytes, in heap_growth.cc.
  // Nothing destroys a handle but the program's own call.
  const auto drained = tally.growth.drained();
  if (IsHandle(resource) && drained && *drained < process.teardown.value_or(INT64_MAX))
    return false;
  const Origin& origin = blame.OriginOf(tally.stack);
  // Growth of the heap is another diagnosis, whichever allocator maps it.
  const bool heap = tally.what == kPrivateMemory && (origin.by_allocator || !origin.direct);
  return !origin.importing && !heap;
}

std::set<std::string> SitesStartingProcesses(const Blame& blame, ProcessId id) {
  std::set<std::string> sites;
  for (const Process& child : blame.ledger().processes) {
    if (child.parent != id || child.started_by == 0) continue;
    const Site site = blame.SiteOf({id, child.started_by});
    sites.insert(SiteKey(site));
  }
  return sites;
}

bool IsEnough(const Leak& leak, const Process& process) {
  const Time span = leak.to - leak.from;
  const uint64_t count = leak.amount.count;
  if (count < (IsHandle(leak.resource) ? kLeastHandles : kLeastCount)) return false;
  if (span >= kLeastSpan) return true;
  if (leak.finite) return false;
  if (IsThread(leak.resource)) return count >= kLargeCount && span >= kLeastThreadSpan;
  if (count >= kLargeCount && span >= kLeastLargeSpan) return true;
  if (leak.returned && count < kLargeCount && span < kLeastReturnedSpan) return false;
  // With no recorded end, a pool that was filled and then used looks like growth to the last.
  const bool kept = process.ending.how == Ending::How::kExited && leak.never_released * 2 > count;
  if (IsHandle(leak.resource) && kept &&
      (leak.direct || (count >= kLargeCount && IsLibraryHandle(leak.resource))))
    return true;
  return leak.direct && (span >= kLeastDirectSpan || (kept && count >= kLargeCount));
}

std::string Cure(const Blame& blame, const Holder& top) {
  if (IsThread(top.resource)) return ThreadCure(blame, top);
  if (top.resource == format::kLockedMemory) return "Unlock each range when you are done with it.";
  if (top.what == kSharedTensor)
    return "Keep tensor.clone() or tensor.tolist(), not the shared tensor itself.";
  if (top.resource == format::kFd)
    return "Close each one when you are done with it, as a `with` block does.";
  if (top.resource == format::kShm)
    return "Close and unlink each segment when you are done with it.";
  if (top.resource == format::kMapping) return "Unmap each one when you are done with it.";
  if (top.resource == format::kTensor)
    return "Keep loss.item() or x.detach().cpu(), not the tensor and the graph behind it.";
  if (top.resource.ends_with("-memory"))
    return "Free each block when you are done with it, or reuse one.";
  return "Destroy each one when you are done with it, or create one and reuse it.";
}

// `leaks` are of one site, and the first says it best.
Finding Explain(const Blame& blame, const std::vector<Leak>& leaks,
                const LeakForecasts& forecasts) {
  std::vector<Holder> holders;
  for (const Leak& leak : leaks) {
    for (Holder& holder : blame.Holders(leak.resource, leak.holdings, Order::kByCount))
      holders.push_back(std::move(holder));
  }
  const Leak& leak = leaks[0];
  const Holder& top = holders[0];
  const Process& process = blame.process(leak.process);
  const Time span = leak.to - leak.from;
  // A tool that the job runs, such as a compiler, has no line of the user's and will soon end.
  const bool helper = !top.site.users() && process.parent && process.python_version == 0;
  Finding finding = {.kind = "leak",
                     .cause = "growing",
                     .severity = helper ? Severity::kNote : Severity::kWarning,
                     .summary = fmt::format("Leak: {}{} and still growing ({})",
                                            Count(leak.amount.count, top.what),
                                            leak.amount.bytes == 0 || IsThread(leak.resource)
                                                ? ""
                                                : fmt::format(" ({})", Bytes(leak.amount.bytes)),
                                            blame.Who(leak.process)),
                     .time = leak.from};
  finding.evidence.push_back(
      {fmt::format("They piled up for {} without levelling off, all from", Duration(span)),
       top.site});
  if (!top.example.empty() && top.what != kSharedTensor)
    finding.evidence.push_back({fmt::format("One of them is {}.", top.example)});
  forecasts.AddTo(finding, leaks);
  finding.advice = {Cure(blame, top)};
  if (IsHandle(leak.resource)) finding.story = leak.resource + SiteKey(top.site);
  blame.Accuse(finding, std::move(holders));
  return finding;
}

void FindLeaks(const Blame& blame, ProcessId id, std::vector<std::vector<Leak>>& found) {
  const Process& process = blame.process(id);
  if (process.has_holes()) return;
  const Time work_end = process.work_end();
  // What a suppression covers is kept apart from what else the same line leaks.
  std::map<std::tuple<std::string, std::string, std::optional<size_t>>, Leak> by_site;
  for (const auto& [resource, account] : process.accounts) {
    for (const Tally& tally : account.tallies) {
      const auto climb = tally.inherited ? std::nullopt : SteadyClimb(tally, work_end);
      if (!climb || !IsSuspect(blame, process, resource, tally)) continue;
      const Site site = blame.SiteOf({id, tally.stack});
      const Amount peak = {tally.growth.peak().count, tally.growth.peak().bytes};
      Leak& leak = by_site[{SiteKey(site), resource, RuleFor(blame, {id, tally.stack})}];
      leak.resource = resource;
      leak.process = id;
      leak.holdings.push_back({.process = id,
                               .stack = tally.stack,
                               .what = tally.what,
                               .amount = peak,
                               .example = tally.example});
      leak.amount = {leak.amount.count + peak.count, leak.amount.bytes + peak.bytes};
      leak.gain.count += climb->to.count - climb->from.count;
      leak.gain.bytes += Less(climb->to.bytes, climb->from.bytes);
      leak.tallies.push_back(&tally);
      leak.never_released += tally.live.count;
      leak.from = std::min(leak.from, climb->from.time);
      leak.to = std::max(leak.to, climb->to.time);
      leak.direct |= blame.OriginOf(tally.stack).direct;
      leak.finite |= blame.OriginOf(tally.stack).whole_model;
      leak.returned |= tally.growth.drained().value_or(work_end) < work_end;
    }
  }
  // A shared tensor is an fd, a segment and a mapping, and one leak. Each sort of handle is its
  // own.
  std::map<std::pair<std::string, std::optional<size_t>>, std::vector<Leak>> stories;
  if (by_site.empty()) return;
  const std::set<std::string> starting = SitesStartingProcesses(blame, id);
  for (auto& [key, leak] : by_site) {
    const auto& [site, resource, rule] = key;
    leak.finite |= leak.holdings[0].what == "pipe" && starting.contains(site);
    if (IsEnough(leak, process))
      stories[{site + (IsHandle(resource) ? resource : ""), rule}].push_back(std::move(leak));
  }
  for (auto& [story, leaks] : stories) {
    std::ranges::stable_sort(leaks, {}, [](const Leak& leak) {
      return leak.resource == format::kMapping || leak.resource == format::kJoinableThread;
    });
    found.push_back(std::move(leaks));
  }
}

}  // namespace

std::vector<Finding> DiagnoseLeaks(const Blame& blame) {
  std::vector<std::vector<Leak>> stories;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) FindLeaks(blame, id, stories);
  const LeakForecasts forecasts(blame, stories);
  std::vector<Finding> findings;
  findings.reserve(stories.size());
  for (const auto& story : stories) findings.push_back(Explain(blame, story, forecasts));
  return findings;
}

}  // namespace gputrace
