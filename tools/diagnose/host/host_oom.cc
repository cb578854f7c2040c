// The kernel's OOM killer, and the SIGKILLs that were not its.
#include <algorithm>
#include <csignal>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// What holds less would not have saved the job by letting go.
constexpr uint64_t kTellingShare = 10;
// Advice on one sort of memory is worth a line once that is a quarter of the limit.
constexpr uint64_t kAdvisedShare = 4;
constexpr size_t kLinesShown = 2;

std::string HowFull(const MemoryScope& scope, const MemoryMoment& moment) {
  return fmt::format(
      "{} had used {} of its {}{}", scope.machine() ? "the machine" : "the cgroup " + scope.path,
      Percent(moment.used, moment.limit), Bytes(moment.limit), scope.machine() ? "" : " limit");
}

std::string MoreMemory(const MemoryScope& scope, const Process& victim) {
  if (scope.machine()) return "move to a machine with more RAM";
  const auto in = [&](const char* word) { return scope.path.find(word) != std::string::npos; };
  if (in("slurm") || victim.environment.contains("SLURM_JOB_ID"))
    return "ask Slurm for more with --mem";
  if (in("kubepods")) return "raise the pod's resources.limits.memory";
  if (in("docker") || in("libpod")) return "raise the container's --memory";
  return "raise the limit (Slurm's --mem, Docker's --memory, a pod's resources.limits.memory)";
}

bool MostlyOthers(const OomVerdict& verdict) {
  return verdict.full && verdict.moment->job() < verdict.moment->used / 2;
}

void Advise(const Blame& blame, const OomVerdict& verdict, Finding& finding) {
  const MemoryMoment& moment = *verdict.moment;
  const std::string more = MoreMemory(*verdict.scope, blame.process(verdict.victims[0]));
  if (MostlyOthers(verdict)) {
    finding.advice.push_back(fmt::format(
        "The traced processes held little of it: see what else runs there, or {}.", more));
    return;
  }
  if (moment.shared > moment.limit / kAdvisedShare) {
    finding.advice.emplace_back(
        "Shared memory counts against the limit: lower num_workers or prefetch_factor, and keep no "
        "tensors from workers.");
  }
  for (const HostRow& row : finding.host->rows) {
    if (row.processes.size() < 2 || row.parts.empty() || row.bytes < moment.limit / kAdvisedShare)
      continue;
    finding.advice.push_back(fmt::format("Start fewer workers: each held about {}.",
                                         Bytes(row.bytes / row.processes.size())));
    break;
  }
  finding.advice.push_back(fmt::format("Hold less at once, or {}.", more));
}

// Workers hold the same from the same line, and are one story.
void AddLines(const std::vector<Holder>& holders, uint64_t used, Finding& finding) {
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
  for (size_t i = 0; i < std::min(lines.size(), kLinesShown); ++i) {
    const Holder& line = lines[i];
    if (line.amount.bytes < used / kTellingShare || line.site.via == Site::Via::kUnknown) break;
    finding.evidence.push_back(
        {line.what == kCopiedMemory
             ? fmt::format("{} was copied on write by the workers started at",
                           Bytes(line.amount.bytes))
             : fmt::format("{} was {} from", Bytes(line.amount.bytes), Plural(line.what)),
         line.site});
  }
}

// One large request can fill a cgroup between two readings, as its pages are first written.
void AddLastRequest(const Blame& blame, const OomVerdict& verdict, std::vector<Holder>& holders,
                    Finding& finding) {
  const MemoryHistory history(blame, verdict.victims[0]);
  const std::vector<Holder> late =
      blame.Holders(resources::kHeap, history.HeapGains(verdict.moment->time - kSecond, INT64_MAX),
                    Order::kByBytes);
  if (late.empty() || late[0].amount.bytes < verdict.moment->limit / kTellingShare) return;
  const Holder& request = late[0];
  const auto seen = std::ranges::find_if(holders, [&](const Holder& holder) {
    return holder.process == request.process && holder.resource == request.resource &&
           SiteKey(holder.site) == SiteKey(request.site);
  });
  if (seen != holders.end() && seen->amount.bytes > request.amount.bytes / 2) return;
  if (seen != holders.end()) holders.erase(seen);
  finding.evidence.push_back(
      {fmt::format("At the very end it had asked for {} more, at", Bytes(request.amount.bytes)),
       request.site});
  const auto smaller = std::ranges::find_if(
      holders, [&](const Holder& holder) { return holder.amount.bytes < request.amount.bytes; });
  holders.insert(smaller, request);
}

void AddAftermath(const Blame& blame, const OomVerdict& verdict, Finding& finding) {
  const Process& victim = blame.process(verdict.victims[0]);
  const Process& root = blame.process(blame.RootOf(verdict.victims[0]));
  if (root.ending.how == Ending::How::kExited && root.ending.code == 0) {
    finding.severity = Severity::kWarning;
    finding.summary += ", though the job ended well";
  } else if (&root != &victim && root.ending.how == Ending::How::kExited) {
    finding.evidence.push_back(
        {fmt::format("The job {}, {} later, most likely as a result.", Describe(root.ending),
                     Duration(std::max<Time>(root.ending.time - victim.ending.time, 0)))});
  }
  if (verdict.counted) return;
  finding.evidence.push_back({fmt::format(
      "{}, so another SIGKILL would look the same{}. `dmesg` or the scheduler's record of the job "
      "can confirm it.",
      blame.ledger().monitors[victim.memory.place].finished
          ? "The kernel's count of OOM kills could not be read"
          : "The monitor did not outlive it to read the kernel's count of OOM kills",
      victim.ending.over() ? "" : ", as would a job that is still running")});
}

Finding Explain(const Blame& blame, const OomVerdict& verdict) {
  const ProcessId victim = verdict.victims[0];
  const Time time = blame.process(victim).ending.time;
  const std::string others = verdict.victims.size() == 1
                                 ? ""
                                 : " and " + Count(verdict.victims.size() - 1, "other process");
  Finding finding = {
      .cause = &causes::kKilled,
      .severity = Severity::kError,
      .summary = fmt::format(
          fmt::runtime(
              verdict.counted
                  ? "Out of host memory: the kernel's OOM killer ended {}{} ({} in)"
                  : "Probably out of host memory: {}{} stopped dead near the limit ({} in)"),
          blame.Who(victim), others, Duration(time)),
      .time = time};
  for (const ProcessId id : verdict.victims) blame.Involve(finding, id);
  const std::string not_gpu = "This is the host's RAM, not GPU memory.";
  if (verdict.moment == nullptr) {
    finding.evidence.push_back({not_gpu + " The monitor had no reading of it from just before."});
    finding.advice = {"Hold less at once, or give the job more memory."};
  } else {
    const MemoryMoment& moment = *verdict.moment;
    finding.evidence.push_back({fmt::format("{} {} earlier, {}:", not_gpu,
                                            Duration(std::max(time - moment.time, kMillisecond)),
                                            HowFull(*verdict.scope, moment))});
    finding.host = TableOf(blame, *verdict.scope, moment);
    finding.host->at_kill = true;
    std::vector<Holder> holders = HostHolders(blame, moment);
    AddLines(holders, std::max(moment.job(), moment.used), finding);
    AddLastRequest(blame, verdict, holders, finding);
    if (!verdict.full) {
      finding.evidence.push_back(
          {"The rest went faster than the monitor looks, or under a limit that it cannot see."});
    }
    // Ranks are to blame for holding the memory, and not for being killed.
    if (!holders.empty()) finding.ranks.clear();
    blame.Accuse(finding, std::move(holders));
    if (MostlyOthers(verdict)) finding.ranks.clear();
    Advise(blame, verdict, finding);
  }
  AddAftermath(blame, verdict, finding);
  return finding;
}

std::string WhoElse(const Ledger& ledger, ProcessId id) {
  const Process& process = ledger.processes[id];
  const MemoryScope* witness = WitnessOf(ledger, id);
  const OomVerdict before = Circumstances(ledger, id);
  const std::string level = before.moment != nullptr ? HowFull(*before.scope, *before.moment)
                                                     : "memory had not been read";
  const bool told = WasToldToStop(ledger, id);
  if (!ledger.monitors[process.memory.place].started)
    return "Without a monitor, it is not known whether the OOM killer sent it. `dmesg` tells.";
  if (told)
    return "The job had been sent SIGTERM, as at a scheduler's time limit, so it was hardly for "
           "memory.";
  if (witness == nullptr)
    return fmt::format("The kernel's count of OOM kills is not known, but {}.", level);
  if (std::ranges::any_of(witness->kills, [&](const MemoryScope::Kills& kills) {
        return std::abs(kills.to - process.ending.time) < 10 * kSecond;
      })) {
    return fmt::format("The OOM killer struck at about that time, but seemingly elsewhere: {}.",
                       level);
  }
  return fmt::format(
      "It was not the kernel's OOM killer, whose count did not rise then; {}.{}", level,
      before.full ? " earlyoom, systemd-oomd, Ray and some schedulers kill for memory "
                    "by themselves."
                  : "");
}

}  // namespace

std::vector<Finding> DiagnoseHostOom(const Blame& blame) {
  std::vector<Finding> findings;
  for (const OomVerdict& verdict : FindOomKills(blame.ledger()))
    findings.push_back(Explain(blame, verdict));
  return findings;
}

// Healthy jobs kill their helpers, so only the first SIGKILL of a job that failed is of interest.
std::vector<std::string> DescribeOtherKills(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  if (!FindOomKills(ledger).empty()) return {};
  std::optional<ProcessId> first;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Ending& ending = blame.process(id).ending;
    const Ending& job = blame.process(blame.RootOf(id)).ending;
    if (ending.how == Ending::How::kSignalled && ending.code == SIGKILL && job.failed() &&
        ending.time <= job.time + kSecond && ending.time >= ledger.stretch.from &&
        (!first || ending.time < blame.process(*first).ending.time)) {
      first = id;
    }
  }
  if (!first) return {};
  return {fmt::format("SIGKILL ended {} ({} in). {}", blame.Who(*first),
                      Duration(blame.process(*first).ending.time), WhoElse(ledger, *first))};
}

}  // namespace gputrace
