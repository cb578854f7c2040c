#include "tools/monitor/job.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <string_view>

#include "tools/monitor/control_file.h"
#include "tools/monitor/host_watch.h"
#include "tools/monitor/signal_sieve.h"
#include "tools/monitor/witness.h"
#include "tools/spool/spool.h"
#include "tools/system/detached_thread.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

constexpr std::array kAsksToEnd = {SIGINT, SIGTERM, SIGQUIT, SIGHUP};
constexpr std::array kAsksToSuspend = {SIGTSTP, SIGTTIN, SIGTTOU};

// Signal handlers use all of these.
std::atomic<pid_t> job_parent;
std::atomic<pid_t> running_job;
std::atomic<int> last_wait_status;
std::atomic<uint64_t> job_ended_at;
std::atomic<bool> interrupted;
std::atomic<bool> asked_to_suspend;
std::atomic<int> status_after_crash;
Witness witness;

bool IsAmong(const auto& signals, int signal) { return std::ranges::count(signals, signal) != 0; }

// The mask and the dispositions that we were given, with which every job starts.
struct GivenSignals {
  GivenSignals() {
    sigprocmask(SIG_SETMASK, nullptr, &mask);
    for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, nullptr, &actions[signal]);
  }
  void Restore() const {
    for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, &actions[signal], nullptr);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
  }
  bool Ignores(int signal) const { return actions[signal].sa_handler == SIG_IGN; }

  sigset_t mask = {};
  std::array<struct sigaction, NSIG> actions = {};
};

const GivenSignals& Given() {
  static const GivenSignals kGiven;
  return kGiven;
}

void BlockSignals(bool all) {
  sigset_t mask;
  all ? sigfillset(&mask) : sigemptyset(&mask);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

// Takes the signal's default action, and returns if that was to stop.
void Suffer(int signal) {
  struct sigaction handled = {};
  const struct sigaction by_default = {};
  sigset_t one;
  sigset_t mask;
  sigemptyset(&one);
  sigaddset(&one, signal);
  sigaction(signal, &by_default, &handled);
  raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &one, &mask);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  sigaction(signal, &handled, nullptr);
}

// A shell waits for us to stop. SIGSTOP to the job alone is between it and whoever sent that, and
// the job's other processes still need their monitor.
void StopIfJobHas(pid_t job) {
  siginfo_t stop = {};
  waitid(P_PID, job, &stop, WSTOPPED | WNOHANG | WNOWAIT);
  if (stop.si_pid == 0 || (stop.si_status == SIGSTOP && !asked_to_suspend.load())) return;
  waitid(P_PID, job, &stop, WSTOPPED | WNOHANG);
  if (stop.si_pid == 0) return;
  witness.WatchStop(true);
  Suffer(stop.si_status);
  witness.WatchStop(false);
}

// Whether the job has ended. As a container's pid 1 we also inherit its orphans, and reap them.
bool Reap(const std::vector<std::string>* command) {
  const pid_t job = running_job.load();
  if (job == 0) return true;
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended != job && ended != witness.pid()) continue;
    BlockSignals(true);
    witness.End(ended != job);
    if (ended == job) {
      last_wait_status.store(status);
      job_ended_at.store(MonotonicNow());
      running_job.store(0);
    } else if (command != nullptr && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
      witness.Start(job, *command);
    }
    BlockSignals(false);
    if (ended == job) return true;
  }
  StopIfJobHas(job);
  return false;
}

// A SIGCHLD ends the sleep, unless it comes just before.
void AwaitJob(const std::vector<std::string>* command) {
  constexpr timespec kLongestSleep = {.tv_nsec = 100 * kMillisecond};
  while (!Reap(command)) nanosleep(&kLongestSleep, nullptr);
}

// Our death would be the job's. Nothing here trusts the heap, or a lock.
[[noreturn]] void OutliveCrash() {
  if (syscall(SYS_gettid) != getpid()) {
    syscall(SYS_tgkill, getpid(), getpid(), SIGABRT);
    for (;;) pause();
  }
  BlockSignals(false);
  AwaitJob(nullptr);
  constexpr std::string_view kLine =
      "gputrace: `gputrace run` crashed, and the job went on without it. `gputrace report` reads "
      "its trace.\n";
  std::ignore = write(STDERR_FILENO, kLine.data(), kLine.size());
  if (last_wait_status.load() == 0) _exit(status_after_crash.load());
  Job::EndLike(last_wait_status.load());
}

// Whether it comes of what this process did, and so is nothing to the job. The kernel's own are
// from the terminal, or from a timer that was set before we began.
bool IsOurOwn(const siginfo_t& info) {
  if (info.si_code == SI_KERNEL) return info.si_signo == SIGXCPU || IsAmong(kFaults, info.si_signo);
  return info.si_code > 0 || info.si_pid == getpid();
}

// The user may suspend or give up on a long report. What comes just after the job's end was on its
// way round the job's processes, and must not replace its status.
void TakeWithoutJob(int signal) {
  const bool late = MonotonicNow() > job_ended_at.load() + kSignalSpread;
  if (Given().Ignores(signal)) return;
  if (IsAmong(kAsksToSuspend, signal) || (late && (signal == SIGINT || signal == SIGQUIT)))
    Suffer(signal);
}

void Take(int signal, const siginfo_t& info) {
  if (MendControlPage(info)) return;
  if (getpid() != job_parent.load()) return Suffer(signal);  // A fold, or the witness, aborts.
  if (IsOurOwn(info)) {
    if (signal == SIGABRT || IsAmong(kFaults, signal)) OutliveCrash();
    return;
  }
  if (witness.Answer(info)) return;
  if (signal == SIGTERM) Spool::Hurry();
  // Under nohup, a hang-up asks for nothing.
  if (IsAmong(kAsksToEnd, signal) && !Given().Ignores(signal)) interrupted.store(true);
  if (signal == SIGCONT || IsAmong(kAsksToSuspend, signal))
    asked_to_suspend.store(signal != SIGCONT);
  if (const pid_t job = running_job.load(); job == 0) {
    TakeWithoutJob(signal);
  } else if (info.si_pid != job) {
    witness.Report(info);
  }
  if (signal == SIGTERM) HostWatch::NoteStopSignal();
}

// One at a time and lowest first, on which the witness relies.
void TakeAllSignals() {
  static std::array<char, 64 << 10> stack;  // For when ours has overflowed.
  job_parent.store(getpid());
  const stack_t spare = {.ss_sp = stack.data(), .ss_size = stack.size()};
  sigaltstack(&spare, nullptr);
  struct sigaction take = {};
  take.sa_sigaction = [](int signal, siginfo_t* info, void* /*context*/) {
    const int saved = errno;
    Take(signal, *info);
    errno = saved;
  };
  take.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&take.sa_mask);
  for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, &take, nullptr);
}

struct Pipe {
  Pipe() {
    std::array<int, 2> ends = {-1, -1};
    std::ignore = pipe2(ends.data(), O_CLOEXEC);
    from = File(ends[0]);
    to = File(ends[1]);
  }
  File from;
  File to;
};

}  // namespace

int Job::Start(const std::vector<std::string>& command) {
  command_ = command;
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command_) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  Pipe errors;
  Pipe gate;  // Shut until the witness is there to see what the job gets.
  if (!errors.to.ok() || !gate.to.ok() || !leash_.Make()) return errno;

  const GivenSignals& given = Given();
  BlockSignals(true);
  TakeAllSignals();
  pid_ = fork();
  int error = pid_ < 0 ? errno : 0;
  if (pid_ == 0) {
    leash_.PutOn();
    gate.to = File();
    if (char go = 0; read(gate.from.fd(), &go, 1) != 1) _exit(1);
    given.Restore();
    execvp(arguments[0], arguments.data());
    error = errno;
    _exit(write(errors.to.fd(), &error, sizeof error) == sizeof error ? 0 : 1);
  }
  errors.to = File();
  if (pid_ > 0) {
    leash_.Hold();
    witness.Start(pid_, command);
    std::ignore = write(gate.to.fd(), "", 1);
    running_job.store(pid_);
  }
  BlockSignals(false);
  if (read(errors.from.fd(), &error, sizeof error) == sizeof error) Wait();
  return error;
}

std::optional<int> Job::Poll() {
  return Reap(&command_) ? std::optional(last_wait_status.load()) : std::nullopt;
}

int Job::Wait() {
  AwaitJob(&command_);
  return last_wait_status.load();
}

bool Job::Interrupted() { return interrupted.load(); }

void Job::SetStatusAfterCrash(int status) { status_after_crash.store(status); }

void Job::EndLike(int wait_status) {
  if (!WIFSIGNALED(wait_status)) _exit(WEXITSTATUS(wait_status));
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  Suffer(WTERMSIG(wait_status));
  _exit(128 + WTERMSIG(wait_status));  // Pid 1 cannot be killed by itself.
}

}  // namespace gputrace
