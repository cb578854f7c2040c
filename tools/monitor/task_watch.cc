#include "tools/monitor/task_watch.h"

#include <sys/stat.h>

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tools/ledger/less.h"
#include "tools/system/kernel_figures.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// Fewer are no leak, and need no forecast.
constexpr uint64_t kLeastThreads = 16;

// The fourth word of /proc/loadavg is "running/all".
uint64_t SystemTasks() {
  uint64_t tasks = 0;
  ForEachLine("/proc/loadavg", [&](std::string_view line) {
    const Words words = absl::StrSplit(std::string(line), absl::ByAnyChar(" /"));
    if (words.size() < 5 || !absl::SimpleAtoi(words[4], &tasks)) tasks = 0;
  });
  return tasks;
}

// The process's own folder and each above it. A container has its cgroup mounted as the top, and
// the folders in between are then missing.
std::vector<fs::path> PidsFolders(pid_t pid) {
  fs::path mount;
  fs::path group;
  ForEachLine("/proc/" + std::to_string(pid) + "/cgroup", [&](std::string_view line) {
    const Words fields = absl::StrSplit(std::string(line), absl::MaxSplits(':', 2));
    if (fields.size() < 3 || (fields[1] != "pids" && (fields[0] != "0" || !mount.empty()))) return;
    mount = fs::path("/sys/fs/cgroup") / fields[1];
    group = fs::path(fields[2]).relative_path();
  });
  if (mount.empty() || (!group.empty() && *group.begin() == "..")) return {};
  std::vector<fs::path> folders;
  for (; !group.empty(); group = group.parent_path()) folders.push_back(mount / group);
  folders.push_back(mount);
  return folders;
}

}  // namespace

void WatchTasks(TraceWriter& writer, pid_t pid, bool at_failure, uint64_t& most_threads) {
  struct stat tasks = {};  // A folder has a link for each one inside it, and two more.
  if (stat(("/proc/" + std::to_string(pid) + "/task").c_str(), &tasks) != 0) return;
  const uint64_t threads = Less(tasks.st_nlink, 2);
  if (!at_failure && (threads < kLeastThreads || threads <= most_threads + most_threads / 4))
    return;
  most_threads = std::max(most_threads, threads);
  format::Tasks record = {.pid = static_cast<uint64_t>(pid),
                          .at_failure = at_failure ? 1U : 0U,
                          .threads = threads,
                          .system_tasks = SystemTasks(),
                          .max_threads = ReadFigure("/proc/sys/kernel/threads-max").value_or(0),
                          .max_pids = ReadFigure("/proc/sys/kernel/pid_max").value_or(0)};
  const std::vector<fs::path> folders = PidsFolders(pid);
  uint64_t least_room = UINT64_MAX;
  for (const fs::path& folder : folders) {
    const auto limit = ReadFigure(folder / "pids.max");  // Or the word "max".
    const auto current = limit ? ReadFigure(folder / "pids.current") : std::nullopt;
    if (!current || Less(*limit, *current) >= least_room) continue;
    least_room = Less(*limit, *current);
    record.group_tasks = *current;
    record.group_limit = *limit + 1;
    record.group = folder.native();
  }
  writer.Write(MonotonicNow(), record);
}

}  // namespace gputrace
