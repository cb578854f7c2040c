#include "tools/views/subjects.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/heap_subjects.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/diagnose/job_end.h"
#include "tools/diagnose/nccl/nccl.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/suppressions.h"
#include "tools/words/wording.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

constexpr size_t kHoldersListed = 10;

constexpr std::array kMemories = {format::kTensor, format::kGpuMemory, format::kPinnedMemory,
                                  kManagedMemory, format::kMapping};

enum class ListedAt { kPeak, kEnd };

bool IsAbout(const Finding& finding, Subject subject) {
  const auto leaks = [&](std::string_view resource) {
    return (finding.kind == "leak" || finding.kind == kHostGrowth) &&
           std::ranges::count(finding.holders, resource, &Holder::resource) > 0;
  };
  switch (subject) {
    case Subject::kLeaks:
      return finding.kind == "leak" || finding.cause == "leak" ||
             (finding.kind.starts_with("host-") && finding.forecast);
    case Subject::kFds:
      return finding.kind == "fd-exhaustion" || leaks(format::kFd);
    case Subject::kShm:
      return finding.kind.starts_with("shm-") || leaks(format::kShm);
    case Subject::kOom:
      return finding.kind == "limit" || finding.kind == "gpu-oom" ||
             finding.kind == "stray-context" || finding.kind.starts_with("host-") ||
             std::ranges::any_of(kMemories, leaks);
    case Subject::kNccl:
      return IsAboutNccl(finding);
    case Subject::kCalls:
      return false;
    case Subject::kEverything:
      break;
  }
  return true;
}

std::string_view ResourceOf(Subject subject) {
  if (subject == Subject::kFds) return format::kFd;
  if (subject == Subject::kShm) return format::kShm;
  return subject == Subject::kOom ? format::kMapping : std::string_view();
}

std::vector<Holding> Held(const Ledger& ledger, std::string_view resource, ListedAt moment) {
  std::vector<Holding> holdings;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const auto& accounts = ledger.processes[id].accounts;
    const auto found = accounts.find(resource);
    if (found == accounts.end()) continue;
    for (const Tally& tally : found->second.tallies) {
      // What a fork copies would otherwise be listed again for every worker.
      if (tally.inherited) continue;
      holdings.push_back(
          {.process = id,
           .stack = tally.stack,
           .what = tally.what,
           .amount = moment == ListedAt::kPeak ? found->second.AtPeak(tally) : tally.Gained(),
           .example = tally.example});
    }
  }
  return holdings;
}

Section List(const Blame& blame, std::string key, std::string title, std::string_view resource,
             ListedAt moment) {
  const Order order =
      resource == format::kShm || resource == format::kMapping ? Order::kByBytes : Order::kByCount;
  return {std::move(key),
          std::move(title),
          {},
          blame.Holders(resource, Held(blame.ledger(), resource, moment), order)};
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
  std::set<std::string> resources;
  for (const Process& process : blame.ledger().processes) {
    for (const auto& [resource, account] : process.accounts) resources.insert(resource);
  }
  resources.erase(std::string(format::kHeap));
  Section section = {"never_released", "Never released"};
  for (const std::string& resource : resources) {
    // The kernel takes these back at exit, and most programs leave that to it.
    if (!all &&
        (resource == format::kFd || resource == format::kShm || resource == format::kMapping ||
         resource.ends_with(format::kThread) || resource == format::kLockedMemory))
      continue;
    std::ranges::move(List(blame, "", "", resource, ListedAt::kEnd).holders,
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
  const std::string_view resource = ResourceOf(subject);
  if (resource.empty()) return {};
  std::vector<Section> sections = {
      List(blame, "at_peak", "Held at each process's peak", resource, ListedAt::kPeak)};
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
  const std::string_view only = ResourceOf(report.subject);
  for (const auto& [resource, account] : process.accounts) {
    const bool fds = resource == format::kFd;
    if ((!only.empty() && resource != only &&
         !(report.subject == Subject::kOom && std::ranges::count(kMemories, resource) > 0)) ||
        (account.acquired + account.inherited == 0 && !fds))
      continue;
    report.resources.push_back({resource, id, account.acquired, account.released, account.inherited,
                                fds ? process.untraced_fds : 0, account.live, account.peak,
                                fds                            ? process.limits.fds
                                : resource == format::kMapping ? process.limits.address_space
                                                               : 0});
  }
  for (const Item& item : process.items_at_end) {
    if (item.resource == only) {
      report.items.push_back({id, item, blame.SiteOf({id, item.stack}),
                              blame.BeforeAttach(id, item.inherited, item.stack)});
    }
  }
}

}  // namespace

Report BuildReport(const Ledger& ledger, StackSource& stacks, Subject subject, bool all,
                   std::vector<SuppressionRule> rules) {
  const Blame blame(ledger, stacks, std::move(rules));
  Report report = {.subject = subject,
                   .duration = ledger.end,
                   .end = EndOfJob(ledger),
                   .too_short = IsTooShortToJudge(ledger)};
  if (subject == Subject::kCalls) {
    report.calls = ledger.calls;
  } else {
    report.findings = Diagnose(blame);
    std::erase_if(report.findings, [&](const Finding& finding) {
      if (!finding.failure && finding.time < ledger.stretch.from) return true;
      if (IsAbout(finding, subject)) return false;
      if (finding.suppressed_by) return true;
      if (finding.severity == Severity::kError) ++report.errors_elsewhere;
      if (finding.severity == Severity::kWarning) ++report.warnings_elsewhere;
      return true;
    });
    CountSuppressed(blame, report);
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
  if (subject == Subject::kEverything) {
    for (const std::string& sentence : UnexplainedMemoryFailures(blame, false))
      report.gaps.push_back("Unexplained: " + sentence);
  }
  return report;
}

}  // namespace gputrace
