// The life of a monitor that the library has started, beside a job under a bare LD_PRELOAD.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tools/ledger/time.h"
#include "tools/monitor/monitor.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

volatile std::sig_atomic_t terminated = 0;

// It was started from inside the job, with the job's fds, limits, signal mask and working folder.
void LeaveTheJob() {
  for (const uint64_t fd : FdsOf(getpid()).value_or(std::vector<uint64_t>()))
    close(static_cast<int>(fd));
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) open("/dev/null", O_RDWR);
  std::error_code error;
  std::filesystem::current_path("/", error);
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE}) {
    rlimit limit = {};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  signal(SIGBUS, SIG_DFL);
  // A scheduler's warnings go to every process of the job, and most jobs survive them.
  for (const int number : {SIGXFSZ, SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU})
    signal(number, SIG_IGN);
  signal(SIGTERM, [](int) {
    terminated = 1;
    HostWatch::NoteStopSignal();
    Spool::Hurry();
  });
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

int RunDetachedMonitor(const std::filesystem::path& run,
                       const std::function<void(Monitor&, bool ended)>& beside) {
  LeaveTheJob();
  const auto monitor = Monitor::Start(run, false);
  if (!monitor.ok()) return 1;
  // A scheduler signals the whole job, which then has some seconds to end. They are worth seeing.
  constexpr uint64_t kGrace = 5 * kSecond;
  uint64_t deadline = UINT64_MAX;
  do {
    while ((*monitor)->Busy()) {
      if (terminated != 0) deadline = std::min(deadline, MonotonicNow() + kGrace);
      if (MonotonicNow() > deadline) return 1;
      (*monitor)->Step();
      beside(**monitor, false);
    }
  } while (!(*monitor)->Finish(false));
  beside(**monitor, true);
  return 0;
}

}  // namespace gputrace
