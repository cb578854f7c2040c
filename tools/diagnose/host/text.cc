// What became of host memory, in words.
#include <algorithm>
#include <csignal>

#include "tools/diagnose/advice.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/diagnose/job_end.h"

namespace gputrace {
namespace {

// Advice on one sort of memory is worth a line once that is a quarter of the limit.
constexpr uint64_t kAdvisedShare = 4;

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

void AdviseOnKill(const OomKill& facts, Words& out) {
  const OomVerdict& verdict = facts.verdict;
  const uint64_t much = verdict.moment->limit / kAdvisedShare;
  const std::string more = MoreMemory(*verdict.scope, out.blame.process(verdict.victims[0]));
  if (facts.mostly_others) {
    return out.Advise(fmt::format(
        "The traced processes held little of it: see what else runs there, or {}.", more));
  }
  if (verdict.moment->shared > much) {
    out.Advise(
        "Shared memory counts against the limit: lower num_workers or prefetch_factor, and keep no "
        "tensors from workers.");
  }
  for (const HostRow& row : out.finding.host->rows) {
    if (row.processes.size() < 2 || row.parts.empty() || row.bytes < much) continue;
    out.Advise(fmt::format("Start fewer workers: each held about {}.",
                           Bytes(row.bytes / row.processes.size())));
    break;
  }
  out.Advise(fmt::format("Hold less at once, or {}.", more));
}

void TellOfHost(const OomKill& facts, Words& out) {
  constexpr const char* kNotGpu = "This is the host's RAM, not GPU memory.";
  const OomVerdict& verdict = facts.verdict;
  if (verdict.moment == nullptr) {
    out.Say("{} The monitor had no reading of it from just before.", kNotGpu);
    return out.Advise("Hold less at once, or give the job more memory.");
  }
  out.Say("{} {} earlier, {}:", kNotGpu,
          Duration(std::max(out.finding.time - verdict.moment->time, kMillisecond)),
          HowFull(*verdict.scope, *verdict.moment));
  for (const Holder& line : facts.lines) {
    out.SayAt(line.site, "{} was {}", Bytes(line.amount.bytes),
              line.what == kCopiedMemory ? "copied on write by the workers started at"
                                         : Plural(line.what) + " from");
  }
  if (const auto& request = facts.last_request) {
    out.SayAt(request->site, "At the very end it had asked for {} more, at",
              Bytes(request->amount.bytes));
  }
  if (!verdict.full)
    out.Say("The rest went faster than the monitor looks, or under a limit that it cannot see.");
  AdviseOnKill(facts, out);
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

std::string RetentionCure(const Process& process) {
  const auto has = [&](const char* name) { return !VariableAtStart(process, name).empty(); };
  const std::string& allocator = process.heap.allocator;
  if (allocator.find("jemalloc") != std::string::npos) {
    const bool purging =
        VariableAtStart(process, "MALLOC_CONF").find("background_thread:true") != std::string::npos;
    return purging ? "Lower dirty_decay_ms in MALLOC_CONF: at 0, freed pages go back at once."
                   : "Set MALLOC_CONF=background_thread:true,dirty_decay_ms:1000 before the job "
                     "starts.";
  }
  if (allocator.find("tcmalloc") != std::string::npos) {
    return has("TCMALLOC_RELEASE_RATE") ? "Raise TCMALLOC_RELEASE_RATE, or call "
                                          "MallocExtension_ReleaseFreeMemory() now and then."
                                        : "Set TCMALLOC_RELEASE_RATE=10 before the job starts.";
  }
  std::string cure = "Call ctypes.CDLL(None).malloc_trim(0) now and then";
  cure += has("MALLOC_MMAP_THRESHOLD_") ? "."
                                        : ", or start the job with MALLOC_MMAP_THRESHOLD_=32768 so "
                                          "that larger blocks go back at once.";
  return HasFewArenas(process) ? cure
                               : cure + " With many threads, start it with MALLOC_ARENA_MAX=2.";
}

}  // namespace

void Tell(const OomKill& facts, Words& out) {
  const OomVerdict& verdict = facts.verdict;
  const Process& victim = out.blame.process(verdict.victims[0]);
  const Process& root = out.blame.process(out.blame.RootOf(verdict.victims[0]));
  std::string who = out.blame.Who(verdict.victims[0]);
  if (verdict.victims.size() > 1)
    who += " and " + Count(verdict.victims.size() - 1, "other process");
  verdict.counted
      ? out.Summarise("Out of host memory: the kernel's OOM killer ended {}", who)
      : out.Summarise("Probably out of host memory: {} stopped dead near the limit", who);
  out.Summarise(" ({} in)", Duration(victim.ending.time));
  TellOfHost(facts, out);
  if (out.finding.severity != Severity::kError) {
    out.Summarise(", though the job ended well");
  } else if (&root != &victim && root.ending.how == Ending::How::kExited) {
    out.Say("The job {}, {} later, most likely as a result.", Describe(root.ending),
            Duration(std::max<Time>(root.ending.time - victim.ending.time, 0)));
  }
  if (verdict.counted) return;
  out.Say(
      "{}, so another SIGKILL would look the same{}. `dmesg` or the scheduler's record of the job "
      "can confirm it.",
      out.blame.ledger().monitors[victim.memory.place].finished
          ? "The kernel's count of OOM kills could not be read"
          : "The monitor did not outlive it to read the kernel's count of OOM kills",
      victim.ending.over() ? "" : ", as would a job that is still running");
}

void Tell(const Copying& facts, Words& out) {
  const bool one = facts.workers == 1;
  out.Summarise("{} copied {} of {} parent's memory ({})", Count(facts.workers, "forked worker"),
                Bytes(facts.total), one ? "its" : "their", out.blame.Who(facts.parent));
  out.SayAt(out.top().site, "{} came to own {} of the {} that it shared at first. {} started at",
            one ? "It" : "Each", Bytes(facts.total / facts.workers),
            Bytes(out.blame.process(out.top().process).memory.inherited),
            one ? "It was" : "They were");
  if (facts.objects) {
    out.SayAt(facts.objects->site,
              "Reading a Python object writes its reference count, which copies its page. The "
              "parent has {} of small objects, {} of them from",
              Bytes(facts.object_bytes), Percent(facts.objects->amount.bytes, facts.object_bytes));
    out.Advise(
        "Keep that data in a NumPy array, a tensor or an Arrow table (not dtype=object), in place "
        "of a list or dict. Until then, use fewer workers.");
  } else {
    out.Advise(
        "Have workers only read what they inherit: write results to new buffers, or put what they "
        "must change in shared memory. Or start them before the data is loaded.");
  }
  out.Say(
      "It is no leak, and no process's RSS shows it: a page counts there whether shared or "
      "copied.");
  if (!out.finding.forecast) return;
  out.Say("{}", Describe(*out.finding.forecast));
  out.Say("It stops at {} at the latest, when they have copied everything.", Bytes(facts.most));
}

void Tell(const Retention& facts, Words& out) {
  out.Say(
      "The program has freed it, so it is no leak: about {} of heap is in use. malloc keeps the "
      "gaps between blocks that live on.",
      Bytes(facts.in_use));
  if (out.held()) {
    out.SayAt(out.top().site, "{} of all that was freed had come from",
              Percent(out.top().amount.bytes, facts.freed));
  }
  out.Advise(RetentionCure(out.blame.process(facts.process)));
}

void Tell(const IdleArenas& facts, Words& out) {
  out.Summarise("Host memory is not given back: malloc keeps {} that was freed ({})",
                Bytes(facts.idle), out.blame.Who(facts.retention.process));
  Tell(facts.retention, out);
  out.Say("That is {} of the process's {}, and it lay unused for the last {} at least.",
          Percent(facts.idle, facts.total), Bytes(facts.total), Duration(facts.span));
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
  // A launcher kills the other ranks when one has failed.
  const auto culprit = EndOfJob(ledger).first;
  if (culprit && blame.process(*culprit).FatalException() != nullptr &&
      FailedAt(blame.process(*culprit)) < blame.process(*first).ending.time &&
      blame.process(*first).rank && blame.process(*first).rank != blame.process(*culprit).rank) {
    return {};
  }
  return {fmt::format("SIGKILL ended {} ({} in). {}", blame.Who(*first),
                      Duration(blame.process(*first).ending.time), WhoElse(ledger, *first))};
}

}  // namespace gputrace
