// The kernel's OOM killer.
#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/host/host_table.h"

namespace gputrace {
namespace {

// What holds less would not have saved the job by letting go.
constexpr uint64_t kTellingShare = 10;
constexpr size_t kLinesShown = 2;

// Workers hold the same from the same line, and are summed.
std::vector<Holder> TellingLines(const std::vector<Holder>& holders, uint64_t used) {
  std::vector<Holder> lines;
  for (const Holder& holder : holders) {
    const auto same = std::ranges::find_if(lines, [&](const Holder& line) {
      return line.what == holder.what && SiteKey(line.site) == SiteKey(holder.site);
    });
    if (same == lines.end())
      lines.push_back(holder);
    else
      same->amount.bytes += holder.amount.bytes;
  }
  std::ranges::stable_sort(lines, std::greater(), [](const Holder& at) { return at.amount.bytes; });
  const auto slight = std::ranges::find_if(lines, [&](const Holder& line) {
    return line.amount.bytes < used / kTellingShare || line.site.via == Site::Via::kUnknown;
  });
  lines.resize(std::min<size_t>(slight - lines.begin(), kLinesShown));
  return lines;
}

// One large request can fill a cgroup between two readings, as its pages are first written.
std::optional<Holder> AddLastRequest(const Blame& blame, const OomVerdict& verdict,
                                     std::vector<Holder>& holders) {
  const MemoryHistory history(blame, verdict.victims[0]);
  const std::vector<Holder> late =
      blame.Holders(resources::kHeap, history.HeapGains(verdict.moment->time - kSecond, INT64_MAX),
                    Order::kByBytes);
  if (late.empty() || late[0].amount.bytes < verdict.moment->limit / kTellingShare)
    return std::nullopt;
  const Holder& request = late[0];
  const auto seen = std::ranges::find_if(holders, [&](const Holder& holder) {
    return holder.process == request.process && holder.resource == request.resource &&
           SiteKey(holder.site) == SiteKey(request.site);
  });
  if (seen != holders.end() && seen->amount.bytes > request.amount.bytes / 2) return std::nullopt;
  if (seen != holders.end()) holders.erase(seen);
  const auto smaller = std::ranges::find_if(
      holders, [&](const Holder& holder) { return holder.amount.bytes < request.amount.bytes; });
  holders.insert(smaller, request);
  return request;
}

Finding JudgeKill(const Blame& blame, const OomVerdict& verdict) {
  const Ending& job = blame.process(blame.RootOf(verdict.victims[0])).ending;
  const bool ended_well = job.how == Ending::How::kExited && job.code == 0;
  Finding finding = {.cause = &causes::kKilled,
                     .severity = ended_well ? Severity::kWarning : Severity::kError,
                     .time = blame.process(verdict.victims[0]).ending.time};
  for (const ProcessId id : verdict.victims) blame.Involve(finding, id);
  OomKill facts = {verdict};
  if (verdict.moment != nullptr) {
    const MemoryMoment& moment = *verdict.moment;
    finding.host = TableOf(blame, *verdict.scope, moment);
    finding.host->at_kill = true;
    std::vector<Holder> holders = HostHolders(blame, moment);
    facts.mostly_others = verdict.full && moment.job() < moment.used / 2;
    facts.lines = TellingLines(holders, std::max(moment.job(), moment.used));
    facts.last_request = AddLastRequest(blame, verdict, holders);
    // Ranks are to blame for holding the memory, and not for being killed.
    if (!holders.empty()) finding.ranks.clear();
    blame.Accuse(finding, std::move(holders));
    if (facts.mostly_others) finding.ranks.clear();
  }
  finding.facts.Set(std::move(facts));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseHostOom(const Blame& blame) {
  std::vector<Finding> findings;
  for (const OomVerdict& verdict : FindOomKills(blame.ledger()))
    findings.push_back(JudgeKill(blame, verdict));
  return findings;
}

}  // namespace gputrace
