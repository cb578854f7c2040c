#include "tools/views/subjects.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/heap_subjects.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/diagnose/job_end.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/suppressions.h"
#include "tools/ledger/live_holdings.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kHoldersListed = 10;

// NCCL is also whatever it held, was refused on a card, or failed because of.
bool InvolvesNccl(const Blame& blame, const Finding& finding) {
  const Holder* top = finding.holders.empty() ? nullptr : finding.holders.data();
  return (top != nullptr &&
          (top->resource->subject == Subject::kNccl || top->owner == kNcclOwner)) ||
         (finding.Is(kinds::kGpuOom) &&
          blame.OriginOf(finding.failure->stack).owner == kNcclOwner) ||
         finding.parting != nullptr ||
         std::ranges::count(finding.effects, &causes::kNcclError, &Finding::cause) > 0;
}

bool IsAbout(const Blame& blame, const Finding& finding, Subject subject) {
  if (subject == Subject::kEverything || finding.cause->subject == subject ||
      finding.cause->kind->subject == subject) {
    return true;
  }
  if (subject == Subject::kLeaks) return finding.forecast.has_value();
  if (subject == Subject::kNccl) return InvolvesNccl(blame, finding);
  return (finding.Is(kinds::kLeak) || finding.Is(kinds::kHostGrowth)) &&
         std::ranges::any_of(finding.holders, [&](const Holder& holder) {
           return holder.resource->subject == subject;
         });
}

// The one whose holders and items the subject lists.
std::optional<ResourceId> ResourceOf(Subject subject) {
  if (subject == Subject::kFds) return resources::kFd;
  if (subject == Subject::kShm) return resources::kShm;
  return subject == Subject::kOom ? std::optional(resources::kMapping) : std::nullopt;
}

std::vector<Holder> HoldersOfJob(const Blame& blame, ResourceId resource, HeldAt at) {
  std::vector<Holding> holdings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    // What a fork copies would otherwise be listed again for every worker.
    std::ranges::remove_copy_if(HoldingsOf(blame.ledger(), id, resource, at),
                                std::back_inserter(holdings), &Holding::inherited);
  }
  const bool sized = resource == resources::kShm || resource == resources::kMapping;
  return blame.Holders(resource, holdings, sized ? Order::kByBytes : Order::kByCount);
}

std::vector<std::string> DescribeStores(const Ledger& ledger) {
  std::vector<std::string> notes;
  for (const ShmStore& store : ledger.stores) {
    const bool system_v = store.device == format::kSystemVDevice;
    std::string text =
        fmt::format("{} on {}: the job made {}, and had at most {} ({}) at once.",
                    system_v ? "System V" : "/dev/shm", store.host, Count(store.created, "segment"),
                    Count(store.job_peak.count), Bytes(store.job_peak.bytes));
    if (const auto& space = store.fullest; space && !system_v) {
      text += fmt::format(" When seen at its fullest, {} of {} and {} of {} inodes were in use.",
                          Bytes(space->bytes - space->free_bytes), Bytes(space->bytes),
                          Count(space->inodes - space->free_inodes), Count(space->inodes));
    }
    notes.push_back(text);
  }
  return notes;
}

std::vector<Section> NeverReleased(const Blame& blame, bool all) {
  std::set<ResourceId> held;
  for (const Process& process : blame.ledger().processes) {
    for (const auto& [resource, account] : AccountsOf(process)) held.insert(resource);
  }
  held.erase(resources::kHeap);
  Section section = {"never_released", "Never released"};
  for (ResourceId resource : held) {
    if (!all && resource->provider == Resource::Provider::kKernel) continue;
    std::ranges::move(HoldersOfJob(blame, resource, HeldAt::kEndLessStart),
                      std::back_inserter(section.holders));
  }
  if (!all)
    section.notes = {
        "`gputrace leaks --all` adds the fds, segments, mappings and threads that were left at "
        "exit."};
  return {section, HeapAtEnd(blame)};
}

std::vector<Section> SectionsOf(const Blame& blame, Subject subject, bool all) {
  if (subject == Subject::kLeaks) return NeverReleased(blame, all);
  if (!ResourceOf(subject)) return {};
  const ResourceId resource = *ResourceOf(subject);
  std::vector<Section> sections = {
      {"at_peak", "Held at each process's peak", {}, HoldersOfJob(blame, resource, HeldAt::kPeak)}};
  if (subject == Subject::kOom) sections[0].notes = UnexplainedMemoryFailures(blame, true);
  if (subject == Subject::kOom) sections.push_back(HeapAtPeak(blame));
  if (subject != Subject::kShm) return sections;
  sections[0].notes = DescribeStores(blame.ledger());
  std::vector<Holding> left;
  for (const ShmStore& store : blame.ledger().stores)
    left.insert(left.end(), store.left.begin(), store.left.end());
  sections.push_back({"left_behind",
                      "Still had a name at the end",
                      {},
                      blame.Holders(resource, left, Order::kByBytes)});
  return sections;
}

void AddProcess(const Blame& blame, ProcessId id, Report& report) {
  const Process& process = blame.process(id);
  report.processes.push_back({process.pid, process.host, process.rank, process.parent,
                              process.command, PythonVersion(process.python_version), process.start,
                              process.ending, process.peak_memory});
  if (const Raised* raised = process.FatalException()) report.processes.back().exception = *raised;
  if (report.end.state != JobEnd::State::kWell || report.processes.back().exception)
    report.processes.back().last_place = LastPlaceOf(blame, id);
  const auto only = ResourceOf(report.subject);
  for (const auto& [resource, account] : AccountsOf(process)) {
    const bool fds = resource == resources::kFd;
    if ((only && resource->subject != report.subject) ||
        (account.acquired + account.inherited == 0 && !fds))
      continue;
    report.resources.push_back({resource, id, account.acquired, account.released, account.inherited,
                                fds ? process.untraced_fds : 0, account.live, account.peak,
                                fds                               ? process.limits.fds
                                : resource == resources::kMapping ? process.limits.address_space
                                                                  : 0});
  }
  for (const Item& item : process.items_at_end) {
    if (ResourceId(item.resource) == only) {
      report.items.push_back({id, item, blame.SiteOf({id, item.stack}),
                              blame.BeforeAttach(id, item.inherited, item.stack)});
    }
  }
}

}  // namespace

Report BuildReport(const Ledger& ledger, StackSource& stacks, Subject subject, bool all,
                   std::vector<SuppressionRule> rules) {
  const Blame blame(ledger, stacks, std::move(rules));
  Report report = {.subject = subject, .duration = ledger.end, .end = EndOfJob(ledger)};
  if (subject == Subject::kCalls) {
    report.calls = ledger.calls;
  } else {
    report.findings = Diagnose(blame);
    std::erase_if(report.findings, [&](const Finding& finding) {
      if (!finding.failure && finding.time < ledger.stretch.from) return true;
      if (IsAbout(blame, finding, subject)) return false;
      if (finding.suppressed_by) return true;
      if (finding.severity == Severity::kError) ++report.errors_elsewhere;
      if (finding.severity == Severity::kWarning) ++report.warnings_elsewhere;
      return true;
    });
    CountSuppressed(blame, report);
    report.too_short = report.findings.empty() && IsTooShortToJudge(blame);
  }
  report.folded = ledger.folded;
  if (!ledger.stretch.whole())
    report.stretch = {ledger.stretch.from, ledger.end, ledger.longest_sample_interval,
                      !ledger.folded.divided};
  if (subject == Subject::kOom) report.cards = CardTables(blame);
  if (subject == Subject::kNccl) report.nccl = TabulateNccl(blame);
  report.sections = SectionsOf(blame, subject, all);
  if (subject == Subject::kOom) {
    Section lines = {"host_holders", "Top lines of host memory, at that moment"};
    report.hosts = HostTables(blame, lines.holders);
    report.sections.insert(report.sections.begin(), std::move(lines));
  }
  if (subject == Subject::kOom || subject == Subject::kEverything)
    report.other_kills = DescribeOtherKills(blame);
  for (Section& section : report.sections) {
    if (all || section.holders.size() <= kHoldersListed) continue;
    section.omitted = section.holders.size() - kHoldersListed;
    section.holders.resize(kHoldersListed);
  }
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) AddProcess(blame, id, report);
  report.gaps = FindGaps(blame);
  std::ranges::move(GapsOfLooks(ledger, report.findings), std::back_inserter(report.gaps));
  if (subject == Subject::kEverything) {
    for (const std::string& sentence : UnexplainedMemoryFailures(blame, false))
      report.gaps.push_back("Unexplained: " + sentence);
  }
  return report;
}

}  // namespace gputrace
