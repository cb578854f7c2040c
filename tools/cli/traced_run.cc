#include "tools/cli/traced_run.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/live/live_watch.h"
#include "tools/live/metrics_file.h"
#include "tools/monitor/job.h"
#include "tools/monitor/monitor.h"
#include "tools/read/setting.h"
#include "tools/system/proc.h"
#include "tools/system/system_calls.h"
#include "trace_format/names.h"
#include "trace_format/planted_link.h"
#include "trace_format/seats.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// PyTorch's shared-memory manager outlives its job by two seconds, and only then cleans up.
constexpr uint64_t kLingering = 3 * kSecond;
constexpr int kNotFound = 127;
constexpr int kNotRunnable = 126;

// Private to its owner, as are the parents that it needs. False where the library will refuse to
// follow a link.
bool MakeFolder(const fs::path& folder, bool chose) {
  format::Text<4096> scratch;
  if (format::HasPlantedLink(folder.native(), scratch, syscall)) return false;
  fs::path partial;
  bool made_runs = false;
  for (const fs::path& part : folder.parent_path())
    made_runs = mkdir((partial /= part).c_str(), S_IRWXU) == 0;
  mkdir(folder.c_str(), S_IRWXU);
  format::KeepOutOfGit<SystemCalls>(folder.parent_path().native(), chose, made_runs, scratch);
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

// This process's place among the runs of one name. It keeps away from a server that has hung.
class OwnSeat {
 public:
  explicit OwnSeat(const fs::path& run) { folder_ << run.native(); }

  void Take() {
    seating_.Take(folder_, OwnHeader(format::Writer::kMonitor), false);
    if (!seating_.setting().empty())
      setenv(format::kSeatVariable, std::string(seating_.setting()).c_str(), 1);
  }
  void Leave() {
    if (!Spool::Stalled()) seating_.Leave(folder_);
  }
  void Withdraw() { seating_.Withdraw(folder_); }

  fs::path Folder() {
    if (!Spool::Stalled()) seating_.Follow(folder_);
    return folder_.view();
  }

 private:
  format::LongPath folder_;
  format::Seating<SystemCalls> seating_;
};

void Watch(Monitor& monitor, Job& job, OwnSeat& seat, LiveOptions options) {
  rlimit given = {};  // It takes an fd for each process. The job has its own limit by now.
  getrlimit(RLIMIT_NOFILE, &given);
  const rlimit raised = {given.rlim_max, given.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  std::optional<int> status;
  options.run = seat.Folder();
  options.metrics = MetricsFileOf(options.run);
  options.job = job.pid();
  LiveWatch live(std::move(options));
  for (; !(status = job.Poll()); live.Step(monitor)) monitor.Step();
  if (!monitor.spooled()) seat.Leave();
  monitor.NoteEnded(job.pid(), *status);
  const uint64_t deadline = MonotonicNow() + kLingering;
  bool left = false;
  do {
    while (!left && monitor.Busy()) {
      monitor.Step();
      left = MonotonicNow() > deadline;
    }
  } while (!monitor.Finish(left));
  live.Finish(monitor);
  if (left) LeaveToDetachedMonitor(seat.Folder());
  setrlimit(RLIMIT_NOFILE, &given);
}

}  // namespace

RunOutcome TraceRun(const std::vector<std::string>& command, const fs::path& folder, bool chose,
                    const LiveOptions& live) {
  std::error_code error;
  const fs::path run = fs::absolute(folder, error);
  const bool usable = MakeFolder(run, chose);
  setenv(format::kDirVariable, run.parent_path().c_str(), 1);
  setenv(format::kRunVariable, run.filename().c_str(), 1);

  // If the folder is at fault the library says so, and the job goes on.
  const bool wanted = usable && !format::MeansOff(Setting(format::kMonitorVariable));
  const auto given = std::signal(SIGXFSZ, SIG_IGN);
  OwnSeat seat(run);
  if (usable) seat.Take();
  const auto monitor = wanted ? Monitor::Start(seat.Folder(), true) : absl::CancelledError();
  std::signal(SIGXFSZ, given);
  Job job;
  if (const int failure = job.Start(command)) {
    if (monitor.ok()) (*monitor)->Discard();
    seat.Withdraw();
    if (usable) fs::remove(run, error);
    Fail(fmt::format("cannot run {}: {}.", command[0], std::strerror(failure)));
    return {.not_started = failure == ENOENT ? kNotFound : kNotRunnable};
  }
  try {
    if (monitor.ok()) Watch(**monitor, job, seat, live);
  } catch (const std::exception& trouble) {
    Say(fmt::format("the monitor gave up: {}. The job goes on.", trouble.what()));
  }
  const int status = job.Wait();
  seat.Leave();
  return {.wait_status = status,
          .interrupted = Job::Interrupted(),
          .joined = absl::IsAlreadyExists(monitor.status()),
          .folder = folder.parent_path() / seat.Folder().filename()};
}

}  // namespace gputrace
