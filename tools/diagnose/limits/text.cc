// A limit that was met, in words.
#include <algorithm>

#include "tools/diagnose/advice.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/limits/facts.h"
#include "tools/diagnose/limits/thread_cure.h"

namespace gputrace {
namespace {

constexpr const char* kUntraced = "libraries and malloc's memory, which glibc maps unseen";
constexpr size_t kLinesNamed = 3;

void TellOfBytes(const Holder& top, Words& out) {
  out.SayAt(top.site, "{} is in {}, from", Bytes(top.amount.bytes),
            Count(top.amount.count, top.what));
}

void TellOfLines(const std::vector<TaskLine>& lines, uint64_t total, Words& out) {
  for (size_t i = 0; i < std::min(lines.size(), kLinesNamed); ++i) {
    const auto& [holder, count, processes] = lines[i];
    if (i != 0 && count < total / 10) break;
    std::string text = (i == 0 ? "It has " : "It also has ") + Count(count, holder.what);
    if (processes.size() > 1) text += " in " + Count(processes.size(), "process");
    if (holder.what == kEndedThread) text += " that were never joined";
    if (holder.site.via == Site::Via::kUnknown) {
      out.Say("{}, whose start was not traced.", text);
    } else {
      out.SayAt(holder.site, "{}, started at", text);
    }
  }
}

struct LimitWords {
  std::string name;
  const char* whose;
  std::string raise;
};

LimitWords WordsFor(TaskLimit::Of of, const Scene& scene) {
  if (of == TaskLimit::Of::kCgroup) {
    return {"pids.max of " + scene.tasks->group, "in that cgroup",
            "have it raised: `docker run --pids-limit`, systemd's TasksMax or Kubernetes' "
            "podPidsLimit"};
  }
  if (of != TaskLimit::Of::kUser) {
    return {of == TaskLimit::Of::kPidsOfHost ? "kernel.pid_max" : "kernel.threads-max",
            "on this host", "have it raised with sysctl (needs root)"};
  }
  const format::Limits& limits = scene.limits;
  std::string raise =
      "have the hard limit raised: nproc in /etc/security/limits.conf, or `docker "
      "run --ulimit nproc=N`";
  if (limits.hard_tasks == 0) raise = "run `ulimit -u unlimited` (no root needed)";
  if (limits.hard_tasks > limits.tasks)
    raise =
        fmt::format("run `ulimit -u {}` (the hard limit: no root needed)", limits.hard_tasks - 1);
  return {"`ulimit -u`", "for this user", std::move(raise)};
}

std::string RaiseLocked(const format::Limits& limits, uint64_t needed) {
  if (limits.hard_locked == 0) return "run `ulimit -l unlimited` (no root needed)";
  if (limits.hard_locked > std::max(needed, limits.locked)) {
    return fmt::format("run `ulimit -l {}` (the hard limit: no root needed)",
                       (limits.hard_locked - 1) >> 10);
  }
  return "have the hard limit raised: `docker run --ulimit memlock=-1`, or memlock in "
         "/etc/security/limits.conf";
}

void TellOfLocks(const OutOfLocks& facts, Words& out) {
  const Holder& top = out.top();
  const auto& everything = out.scene().lock_of_everything;
  if (top.untraced) {
    out.Say("{} was locked by calls that are not traced.", Bytes(top.amount.bytes));
  } else if (everything && top.stack == everything->stack) {
    out.SayAt(top.site, "{} is locked because mlockall locks all that the process maps, since",
              Bytes(top.amount.bytes));
  } else {
    TellOfBytes(top, out);
  }
  AddRunnersUp(out, Order::kByBytes, facts.locked);
  if (facts.traced > facts.locked + facts.locked / 10) {
    out.Say("Of these figures, {} has since been freed without munlock.",
            Bytes(facts.traced - facts.locked));
  }
}

}  // namespace

void Tell(const OutOfHandles& facts, Words& out) {
  out.Headline("Out of " + Plural(facts.resource->name));
  if (!out.held()) {
    out.SayAt(out.call().site, "The process held none, so others have them all. It failed at");
    return out.Advise("Find what else holds them on this machine, or have their limit raised.");
  }
  out.SayAt(out.top().site, "The process held {}, {} of them from", Count(facts.held),
            Count(out.top().amount.count));
  AddRunnersUp(out, Order::kByCount, facts.held);
  out.Advise(std::string(facts.resource->cure));
  out.Otherwise("have their limit raised");
}

void Tell(const OutOfMappings& /*facts*/, Words& out) {
  out.Headline("Out of memory mappings");
  if (!out.held()) return;
  const Holder& top = out.top();
  const uint64_t limit = out.scene().usage->max_mappings;
  const std::string share = fmt::format("{} of {} mappings (vm.max_map_count) are",
                                        Count(top.amount.count), Count(limit));
  if (top.untraced) {
    out.SayAt(out.call().site,
              "{} not traced: {}, or pieces split off by mprotect. The last was asked for at",
              share, kUntraced);
  } else {
    out.SayAt(top.site, "{} {}, all from", share, Plural(top.what));
  }
  AddRunnersUp(out, Order::kByCount, limit);
  out.Say("RAM is not the cause: one more mapping is refused however small{}.",
          out.call().size == 0 ? "" : " (here " + Bytes(out.call().size) + ")");
  out.Advise(top.what == kSharedTensor
                 ? "Share fewer, larger tensors (torch.stack them first), or keep clones."
                 : "Unmap what you are done with, or map fewer, larger pieces.");
  out.Otherwise(fmt::format("have the limit raised: `sysctl -w vm.max_map_count={}` (needs root)",
                            std::max<uint64_t>(1 << 20, 4 * limit)));
}

void Tell(const OutOfAddressSpace& facts, Words& out) {
  const char* setting = facts.data ? "ulimit -d" : "ulimit -v";
  out.Headline("Out of address space");
  const std::string state =
      fmt::format("`{}` allows {}; {} was in use, and {} more was asked for", setting,
                  Bytes(facts.limit), Bytes(facts.used), Bytes(out.call().size));
  facts.request_leads ? out.SayAt(out.call().site, "{} at", state) : out.Say("{}.", state);
  if (out.held() && out.top().untraced) {
    out.Say("{} is not traced: {}.", Bytes(out.top().amount.bytes), kUntraced);
  } else if (out.held()) {
    TellOfBytes(out.top(), out);
  }
  AddRunnersUp(out, Order::kByBytes, facts.used);
  out.Say("RAM is not the cause: this limit counts addresses, whether or not they are used.");
  const uint64_t hard = out.scene().limits.hard_address_space;
  out.Advise(facts.data || hard == 0 || hard > facts.limit
                 ? fmt::format("Raise the limit with `{}`, or map less at once.", setting)
                 : "Map less at once, or ask whoever set the hard limit (often the "
                   "scheduler) to limit resident memory instead.");
}

void Tell(const OutOfStacks& facts, Words& out) {
  const Scene& scene = out.scene();
  const bool mappings = facts.limit == MemoryLimit::kMappings;
  out.Headline("Out of threads");
  out.Say("There is no room for another stack: {}, and the process's stacks take {}.",
          mappings ? "vm.max_map_count allows " + Count(scene.usage->max_mappings, "mapping")
          : facts.limit == MemoryLimit::kData
              ? "`ulimit -d` allows " + Bytes(scene.limits.data)
              : "`ulimit -v` allows " + Bytes(scene.limits.address_space),
          mappings ? "two each" : Bytes(facts.stacks.bytes));
  TellOfLines(facts.lines, facts.stacks.count, out);
  out.Say("RAM is not the cause, and nor is `ulimit -u`.");
  out.Advise(ThreadCure(out.blame, out.top()));
  if (mappings) return;
  out.Otherwise(
      fmt::format("make the stacks smaller than {} with `ulimit -s`{}", Bytes(out.call().size),
                  HasFewArenas(out.process())
                      ? ""
                      : ", and start the job with MALLOC_ARENA_MAX=2: malloc can reserve another "
                        "64 MiB for each thread"));
}

void Tell(const OutOfTasks& facts, Words& out) {
  const LimitWords limit = facts.limit ? WordsFor(facts.limit->of, out.scene()) : LimitWords();
  out.Headline("Out of threads");
  if (facts.limit) {
    out.Say("{}{} allows {} threads and processes {}, and this job has {}.",
            facts.inferred ? "Probably the user's limit, since no other was reached: " : "",
            limit.name, Count(facts.limit->limit), limit.whose, Count(facts.job));
  } else {
    out.Say("A limit on threads and processes was reached when this job had {}, but {}.",
            Count(facts.job),
            out.scene().tasks
                ? "none that can be read from here: it may be that of an enclosing cgroup"
                : "no monitor was there to tell which");
  }
  if (facts.outside) {
    out.SayAt(out.call().site,
              "Most of the rest are outside this job, or are children that nobody has waited for. "
              "The last was asked for at");
    return out.Advise(
        fmt::format("End what is left of other jobs (`ps -eLf` lists it), or {}.", limit.raise));
  }
  TellOfLines(facts.lines, facts.job, out);
  out.Say("RAM is not the cause: a thread counts as much as a process does.");
  if (out.held()) out.Advise(ThreadCure(out.blame, out.top()));
  facts.limit ? out.Otherwise(limit.raise)
              : out.Advise("Check `ulimit -u`, and pids.max in the job's cgroups.");
}

void Tell(const OutOfLocks& facts, Words& out) {
  using enum OutOfLocks::Request;
  const auto& [request, limit, locked, traced, asked, alone] = facts;
  out.Headline("Out of lockable memory");
  const std::string allowed = fmt::format("`ulimit -l` allows {}{}", Bytes(limit),
                                          request == kSegment ? " for each user" : "");
  if (request == kEverything) {
    out.SayAt(out.call().site, "{}, and mlockall counts the whole address space{}, at", allowed,
              asked == 0 ? "" : " of " + Bytes(asked));
  } else if (alone || locked == 0) {
    out.SayAt(out.call().site, "{}, and {} was asked for at", allowed, Bytes(asked));
  } else {
    out.Say("{}; {} was locked, and {} more was asked for.", allowed, Bytes(locked), Bytes(asked));
  }
  if (out.held()) TellOfLocks(facts, out);
  if (request == kSegment && !alone && locked + asked <= limit)
    out.Say("This user's other locked segments take up the rest.");
  out.Say("RAM is not the cause{}.",
          FindAccount(out.process(), resources::kPinnedMemory) != nullptr
              ? ", nor is CUDA's pinned memory, which this limit does not count"
              : ": this limit holds however much is free");
  const char* lessen = alone                         ? "Lock less"
                       : request == kLockedByDefault ? "Leave out MCL_FUTURE"
                                                     : "Unlock what you are done with";
  out.Advise(fmt::format("{}, or {}.", lessen, RaiseLocked(out.scene().limits, locked + asked)));
}

std::vector<std::string> UnexplainedMemoryFailures(const Blame& blame, bool survived_too) {
  constexpr size_t kListed = 3;
  std::vector<std::string> sentences;
  for (const Failure* failure : blame.Leads(Shortage::kMemory)) {
    const bool mattered = !blame.Survived(*failure) && blame.EndedBadly(failure->process);
    if ((!mattered && !survived_too) || JudgeLimits(blame, *failure)) continue;
    if (sentences.size() == kListed) break;
    sentences.push_back(fmt::format(
        "{}{} failed with {} at {} ({}), {}.", CallName(failure->call),
        failure->size == 0 ? "" : " of " + Bytes(failure->size), ErrorName(failure->error),
        Where(blame.SiteOf({failure->process, failure->stack})), blame.Who(failure->process),
        failure->scene->usage ? "with mappings and address space to spare"
                              : "and the kernel's counts could not be read"));
  }
  return sentences;
}

}  // namespace gputrace
