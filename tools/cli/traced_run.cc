#include "tools/cli/traced_run.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/host/proc.h"
#include "tools/monitor/job.h"
#include "tools/monitor/monitor.h"
#include "tools/read/setting.h"
#include "trace_format/names.h"
#include "trace_format/planted_link.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// PyTorch's shared-memory manager outlives its job by two seconds, and only then cleans up.
constexpr uint64_t kLingering = 3 * kSecond;
constexpr int kNotFound = 127;
constexpr int kNotRunnable = 126;

// Private to its owner, as are the parents that it needs. False where the library will refuse to
// follow a link.
bool MakeFolder(const fs::path& folder) {
  format::Text<4096> scratch;
  if (format::HasPlantedLink(folder.native(), scratch, syscall)) return false;
  fs::path partial;
  for (const fs::path& part : folder) mkdir((partial /= part).c_str(), S_IRWXU);
  std::error_code error;
  return !fs::is_symlink(folder, error);
}

void LeaveToDetachedMonitor(const fs::path& run) {
  const pid_t child = fork();
  if (child == 0) {
    setsid();
    if (fork() == 0) execl("/proc/self/exe", "gputrace", "monitor", run.c_str(), nullptr);
    _exit(0);
  }
  waitpid(child, nullptr, 0);
}

int Watch(Monitor& monitor, Job& job, const fs::path& run) {
  rlimit given = {};  // It takes an fd for each process. The job has its own limit by now.
  getrlimit(RLIMIT_NOFILE, &given);
  const rlimit raised = {given.rlim_max, given.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  std::optional<int> status;
  while (!(status = job.Poll(false))) monitor.Step();
  monitor.NoteEnded(job.pid(), *status);
  const uint64_t deadline = MonotonicNow() + kLingering;
  bool left = false;
  do {
    while (!left && monitor.Busy()) {
      monitor.Step();
      left = MonotonicNow() > deadline;
    }
  } while (!monitor.Finish(left));
  if (left) LeaveToDetachedMonitor(run);
  setrlimit(RLIMIT_NOFILE, &given);
  return *status;
}

}  // namespace

RunOutcome TraceRun(const std::vector<std::string>& command, const fs::path& folder) {
  std::error_code error;
  const fs::path run = fs::absolute(folder, error);
  const bool usable = MakeFolder(run);
  setenv(format::kDirVariable, run.parent_path().c_str(), 1);
  setenv(format::kRunVariable, run.filename().c_str(), 1);

  // If the folder is at fault the library says so, and the job goes on.
  const bool wanted = usable && !format::MeansOff(Setting(format::kMonitorVariable));
  const auto given = std::signal(SIGXFSZ, SIG_IGN);
  const auto monitor = wanted ? Monitor::Start(run, true) : absl::CancelledError();
  std::signal(SIGXFSZ, given);
  Job job;
  if (const int failure = job.Start(command)) {
    if (monitor.ok()) (*monitor)->Discard();
    if (usable) fs::remove(run, error);
    Fail(fmt::format("cannot run {}: {}.", command[0], std::strerror(failure)));
    return {.not_started = failure == ENOENT ? kNotFound : kNotRunnable};
  }
  const int status = monitor.ok() ? Watch(**monitor, job, run) : job.Poll(true).value_or(0);
  return {.wait_status = status,
          .interrupted = Job::Interrupted(),
          .joined = absl::IsAlreadyExists(monitor.status())};
}

}  // namespace gputrace
