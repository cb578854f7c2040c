#include "tools/diagnose/limits/thread_limit.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/limits/thread_cure.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Tasks are counted just after the failure, by when a few may have ended, and the job's own count
// lacks the monitor and whatever started the job.
constexpr uint64_t kTaskMargin = 8;
constexpr uint64_t kTaskMarginShare = 50;
constexpr uint64_t kReservedPids = 300;  // Once numbers have wrapped, the kernel skips these.
constexpr const char* kHeadline = "Out of threads";

struct TaskLimit {
  uint64_t room() const { return Less(limit, level); }
  bool reached() const { return room() <= kTaskMargin + limit / kTaskMarginShare; }

  std::string name;
  const char* whose;
  uint64_t level;
  uint64_t limit;
  std::string raise;
};

bool StartsTask(const Failure& failure) {
  return failure.error == EAGAIN && (failure.call == "pthread_create" || failure.size == 0) &&
         !failure.call.starts_with("mlock");
}

TaskLimit UsersLimit(const format::Limits& limits, uint64_t level) {
  std::string raise =
      "have the hard limit raised: nproc in /etc/security/limits.conf, or `docker "
      "run --ulimit nproc=N`";
  if (limits.hard_tasks == 0) raise = "run `ulimit -u unlimited` (no root needed)";
  if (limits.hard_tasks > limits.tasks)
    raise =
        fmt::format("run `ulimit -u {}` (the hard limit: no root needed)", limits.hard_tasks - 1);
  return {"`ulimit -u`", "for this user", level, limits.tasks - 1, std::move(raise)};
}

// Of those that were reached, the one with the least room.
std::optional<TaskLimit> LimitReached(const Scene& scene, uint64_t job) {
  std::vector<TaskLimit> limits;
  if (scene.limits.tasks != 0) limits.push_back(UsersLimit(scene.limits, job));
  if (scene.tasks) {
    const format::Tasks& counts = scene.tasks->counts;
    if (counts.group_limit != 0) {
      limits.push_back({"pids.max of " + scene.tasks->group, "in that cgroup", counts.group_tasks,
                        counts.group_limit - 1,
                        "have it raised: `docker run --pids-limit`, systemd's TasksMax or "
                        "Kubernetes' podPidsLimit"});
    }
    if (counts.max_threads != 0) {
      limits.push_back({"kernel.threads-max", "on this host", counts.system_tasks,
                        counts.max_threads, "have it raised with sysctl (needs root)"});
    }
    if (counts.max_pids != 0) {
      limits.push_back({"kernel.pid_max", "on this host", counts.system_tasks + kReservedPids,
                        counts.max_pids, "have it raised with sysctl (needs root)"});
    }
  }
  std::erase_if(limits, [](const TaskLimit& limit) { return !limit.reached(); });
  if (limits.empty()) return std::nullopt;
  return std::ranges::min(limits, {}, &TaskLimit::room);
}

// One line may start a modest pool in each of many processes, and those add up.
struct Line {
  const Holder* largest = nullptr;
  uint64_t count = 0;
  std::set<ProcessId> processes;
};

std::vector<Holder> ByLine(const std::vector<Holder>& holders, uint64_t total, Finding& finding) {
  constexpr size_t kLinesNamed = 3;
  const auto key = [](const Holder& holder) { return holder.what + SiteKey(holder.site); };
  std::map<std::string, Line> by_key;
  for (const Holder& holder : holders) {
    Line& line = by_key[key(holder)];
    if (line.largest == nullptr) line.largest = &holder;
    line.count += holder.amount.count;
    line.processes.insert(holder.process);
  }
  std::vector<Holder> sorted = holders;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](const Holder& holder) { return by_key[key(holder)].count; });
  std::set<std::string> named;
  for (const Holder& holder : sorted) {
    const Line& line = by_key[key(holder)];
    if (named.size() == kLinesNamed || (!named.empty() && line.count < total / 10)) break;
    if (!named.insert(key(holder)).second) continue;
    std::string text =
        (named.size() == 1 ? "It has " : "It also has ") + Count(line.count, holder.what);
    if (line.processes.size() > 1) text += " in " + Count(line.processes.size(), "process");
    if (holder.what == kEndedThread) text += " that were never joined";
    if (holder.site.via == Site::Via::kUnknown) {
      finding.evidence.push_back({text + ", whose start was not traced."});
    } else {
      finding.evidence.push_back({text + ", started at", holder.site});
    }
  }
  return sorted;
}

// With those of the failing process that the monitor counted and the hooks did not.
std::vector<Holding> TasksOfJob(const Failure& failure) {
  std::vector<Holding> tasks = failure.scene->job_tasks;
  if (!failure.scene->tasks) return tasks;
  uint64_t untraced = Less(failure.scene->tasks->counts.threads, 1);
  for (const Holding& held : tasks) {
    if (held.process == failure.process && held.what == kRunningThread)
      untraced = Less(untraced, held.amount.count);
  }
  tasks.push_back(
      {.process = failure.process, .what = "thread", .untraced = true, .amount = {untraced}});
  return tasks;
}

}  // namespace

std::vector<Holding> ThreadsWithStacks(const Failure& failure) {
  std::vector<Holding> threads;
  std::ranges::copy_if(failure.scene->job_tasks, std::back_inserter(threads),
                       [&](const Holding& held) {
                         return held.process == failure.process && held.what == kRunningThread;
                       });
  for (Holding ended : failure.scene->joinable_threads) {
    const auto running = std::ranges::find(threads, ended.stack, &Holding::stack);
    if (running != threads.end()) {
      ended.amount = {Less(ended.amount.count, running->amount.count),
                      Less(ended.amount.bytes, running->amount.bytes)};
    }
    ended.what = kEndedThread;
    threads.push_back(std::move(ended));
  }
  return threads;
}

Finding ExplainStacks(const Blame& blame, const Failure& failure, const std::string& limit,
                      bool of_mappings) {
  Finding finding = blame.Begin(causes::kThreads, failure, kHeadline);
  const std::vector<Holding> threads = ThreadsWithStacks(failure);
  const uint64_t bytes = TotalOf(threads).bytes;
  finding.evidence.push_back(
      {fmt::format("There is no room for another stack: {}, and the process's stacks take {}.",
                   limit, of_mappings ? "two each" : Bytes(bytes))});
  std::vector<Holder> holders = ByLine(blame.Holders(resources::kThread, threads, Order::kByCount),
                                       TotalOf(threads).count, finding);
  finding.evidence.push_back({"RAM is not the cause, and nor is `ulimit -u`."});
  finding.advice = {ThreadCure(blame, holders[0])};
  if (!of_mappings) {
    finding.advice.push_back(
        fmt::format("Or make the stacks smaller than {} with `ulimit -s`{}.", Bytes(failure.size),
                    HasFewArenas(blame.process(failure.process))
                        ? ""
                        : ", and start the job with MALLOC_ARENA_MAX=2: malloc can reserve another "
                          "64 MiB for each thread"));
  }
  blame.Accuse(finding, std::move(holders));
  return finding;
}

std::optional<Finding> ExplainTaskLimit(const Blame& blame, const Failure& failure) {
  if (!StartsTask(failure)) return std::nullopt;
  const Scene& scene = *failure.scene;
  const std::vector<Holding> tasks = TasksOfJob(failure);
  const uint64_t job = TotalOf(tasks).count;
  std::optional<TaskLimit> limit = LimitReached(scene, job);
  // The kernel's counts are read on a new thread. If that could start, it was the stack that
  // failed.
  if (!limit && failure.size != 0 && scene.usage) return std::nullopt;
  // Other jobs of the user count too, and may be in containers that this one cannot see into.
  const bool inferred = !limit && scene.tasks && scene.limits.tasks != 0 &&
                        UsersLimit(scene.limits, scene.tasks->counts.system_tasks).reached();
  if (inferred) limit = UsersLimit(scene.limits, scene.limits.tasks - 1);

  Finding finding = blame.Begin(causes::kThreads, failure, kHeadline);
  const bool outside = limit && job * 2 < limit->level;
  if (limit) {
    finding.evidence.push_back(
        {fmt::format("{}{} allows {} threads and processes {}, and this job has {}.",
                     inferred ? "Probably the user's limit, since no other was reached: " : "",
                     limit->name, Count(limit->limit), limit->whose, Count(job))});
  } else {
    finding.evidence.push_back({fmt::format(
        "A limit on threads and processes was reached when this job had {}, but {}.", Count(job),
        scene.tasks ? "none that can be read from here: it may be that of an enclosing cgroup"
                    : "no monitor was there to tell which")});
  }
  if (outside) {
    finding.evidence.push_back(
        {"Most of the rest are outside this job, or are children that nobody has waited for. The "
         "last was asked for at",
         finding.failure->site});
    finding.advice = {
        fmt::format("End what is left of other jobs (`ps -eLf` lists it), or {}.", limit->raise)};
    finding.identity = {.number = limit->limit};
    return finding;
  }
  std::vector<Holder> holders =
      ByLine(blame.Holders(resources::kThread, tasks, Order::kByCount), job, finding);
  finding.evidence.push_back({"RAM is not the cause: a thread counts as much as a process does."});
  if (!holders.empty()) finding.advice = {ThreadCure(blame, holders[0])};
  finding.advice.push_back(limit ? fmt::format("Or {}.", limit->raise)
                                 : "Check `ulimit -u`, and pids.max in the job's cgroups.");
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace gputrace
