// Threads and processes that could not be started.

#include <algorithm>
#include <cerrno>
#include <set>

#include "tools/diagnose/limits/facts.h"
#include "tools/diagnose/limits/thread_cure.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// Tasks are counted just after the failure, by when a few may have ended, and the job's own count
// lacks the monitor and whatever started the job.
constexpr uint64_t kTaskMargin = 8;
constexpr uint64_t kTaskMarginShare = 50;
constexpr uint64_t kReservedPids = 300;  // Once numbers have wrapped, the kernel skips these.
bool Reached(const TaskLimit& limit) {
  return limit.room() <= kTaskMargin + limit.limit / kTaskMarginShare;
}

bool StartsTask(const Failure& failure) {
  return failure.error == EAGAIN && (failure.call == "pthread_create" || failure.size == 0) &&
         !failure.call.starts_with("mlock");
}

// Of those that were reached, the one with the least room.
std::optional<TaskLimit> LimitReached(const Scene& scene, uint64_t job) {
  std::vector<TaskLimit> limits;
  using enum TaskLimit::Of;
  if (scene.limits.tasks != 0) limits.push_back({kUser, job, scene.limits.tasks - 1});
  const format::Tasks counts = scene.tasks ? scene.tasks->counts : format::Tasks();
  if (counts.group_limit != 0)
    limits.push_back({kCgroup, counts.group_tasks, counts.group_limit - 1});
  if (counts.max_threads != 0)
    limits.push_back({kThreadsOfHost, counts.system_tasks, counts.max_threads});
  if (counts.max_pids != 0)
    limits.push_back({kPidsOfHost, counts.system_tasks + kReservedPids, counts.max_pids});
  std::erase_if(limits, std::not_fn(Reached));
  if (limits.empty()) return std::nullopt;
  return std::ranges::min(limits, {}, &TaskLimit::room);
}

// The holders of the line that started most come first.
std::vector<TaskLine> AccuseByLine(const Blame& blame, const std::vector<Holding>& tasks,
                                   Finding& finding) {
  std::vector<Holder> holders = blame.Holders(resources::kThread, tasks, Order::kByCount);
  std::vector<TaskLine> lines;
  const auto line_of = [&](const Holder& holder) -> TaskLine& {
    const auto known = std::ranges::find_if(lines, [&](const TaskLine& line) {
      return line.largest.what == holder.what && SameSite(line.largest.site, holder.site);
    });
    return known != lines.end() ? *known : lines.emplace_back(TaskLine{holder});
  };
  for (const Holder& holder : holders) {
    TaskLine& line = line_of(holder);
    line.count += holder.amount.count;
    line.processes.insert(holder.process);
  }
  std::ranges::stable_sort(holders, std::greater(),
                           [&](const Holder& holder) { return line_of(holder).count; });
  std::ranges::stable_sort(lines, std::greater(), &TaskLine::count);
  blame.Accuse(finding, std::move(holders));
  return lines;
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

Finding JudgeStacks(const Blame& blame, const Failure& failure, MemoryLimit limit) {
  Finding finding = blame.Begin(causes::kThreads, failure);
  const std::vector<Holding> threads = ThreadsWithStacks(failure);
  finding.facts.Set(OutOfStacks{limit, TotalOf(threads), AccuseByLine(blame, threads, finding)});
  return finding;
}

std::optional<Finding> JudgeTasks(const Blame& blame, const Failure& failure) {
  if (!StartsTask(failure)) return std::nullopt;
  const Scene& scene = *failure.scene;
  const std::vector<Holding> tasks = TasksOfJob(failure);
  const uint64_t job = TotalOf(tasks).count;
  std::optional<TaskLimit> limit = LimitReached(scene, job);
  // The kernel's counts are read on a new thread. If that could start, it was the stack that
  // failed.
  if (!limit && failure.size != 0 && scene.usage) return std::nullopt;
  // Other jobs of the user count too, and may be in containers that this one cannot see into.
  const uint64_t users = Less(scene.limits.tasks, 1);
  const bool inferred = !limit && scene.tasks && scene.limits.tasks != 0 &&
                        Reached({.level = scene.tasks->counts.system_tasks, .limit = users});
  if (inferred) limit = {TaskLimit::Of::kUser, users, users};

  Finding finding = blame.Begin(causes::kThreads, failure);
  OutOfTasks facts = {job, limit, inferred, limit && job * 2 < limit->level};
  if (facts.outside)
    finding.identity = {.resource = resources::kThread, .number = static_cast<uint64_t>(limit->of)};
  if (!facts.outside) facts.lines = AccuseByLine(blame, tasks, finding);
  finding.facts.Set(std::move(facts));
  return finding;
}

}  // namespace gputrace
