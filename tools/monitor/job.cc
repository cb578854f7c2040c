#include "tools/monitor/job.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "tools/monitor/host_watch.h"
#include "tools/spool/spool.h"

namespace gputrace {
namespace {

constexpr std::array kPassedOn = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1, SIGUSR2,
                                  SIGALRM, SIGABRT, SIGWINCH, SIGCONT, SIGURG,  SIGXCPU};

std::atomic<pid_t> running_job;
std::atomic<bool> interrupted;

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

  sigset_t mask = {};
  std::array<struct sigaction, NSIG> actions = {};
};

const GivenSignals& Given() {
  static const GivenSignals kGiven;
  return kGiven;
}

void PassOn(int signal, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  const pid_t job = running_job.load();
  if (signal == SIGTERM) Spool::Hurry();
  // Under nohup, a hang-up asks for nothing.
  if ((signal == SIGINT || signal == SIGTERM || signal == SIGQUIT || signal == SIGHUP) &&
      Given().actions[signal].sa_handler != SIG_IGN) {
    interrupted.store(true);
  }
  // The terminal signals the whole group, so the job has its own. A hang-up goes to a session's
  // leader alone.
  const bool job_has_it =
      info->si_code == SI_KERNEL && !(signal == SIGHUP && getsid(0) == getpid());
  if (job != 0 && !job_has_it && info->si_pid != job) kill(job, signal);
  if (signal == SIGTERM) HostWatch::NoteStopSignal();
  errno = saved;
}

}  // namespace

int Job::Start(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  std::array<int, 2> errors = {};
  if (pipe2(errors.data(), O_CLOEXEC) != 0) return errno;

  sigset_t mask = Given().mask;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  struct sigaction wake = {};
  wake.sa_handler = [](int) {};
  sigaction(SIGCHLD, &wake, nullptr);
  pid_ = fork();
  int error = pid_ < 0 ? errno : 0;
  if (pid_ == 0) {
    Given().Restore();
    execvp(arguments[0], arguments.data());
    error = errno;
    _exit(write(errors[1], &error, sizeof error) == sizeof error ? 0 : 1);
  }
  close(errors[1]);
  if (read(errors[0], &error, sizeof error) == sizeof error) waitpid(pid_, nullptr, 0);
  close(errors[0]);
  if (error == 0) {
    running_job.store(pid_);
    struct sigaction pass_on = {};
    pass_on.sa_sigaction = PassOn;
    pass_on.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int signal : kPassedOn) sigaction(signal, &pass_on, nullptr);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) sigaction(signal, &pass_on, nullptr);
    for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
    sigemptyset(&mask);
  }
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  return error;
}

// As a container's pid 1 we also inherit the job's orphans, and reap them here.
std::optional<int> Job::Poll(bool wait) {
  for (;;) {
    int status = 0;
    const pid_t ended = waitpid(-1, &status, wait ? 0 : WNOHANG);
    if (ended == pid_) {
      running_job.store(0);
      for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, SIG_DFL);
      return status;
    }
    if (ended == 0 || (ended < 0 && errno != EINTR)) return std::nullopt;
  }
}

bool Job::Interrupted() { return interrupted.load(); }

void Job::EndLike(int wait_status) {
  if (!WIFSIGNALED(wait_status)) _exit(WEXITSTATUS(wait_status));
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(wait_status), SIG_DFL);
  raise(WTERMSIG(wait_status));
  _exit(128 + WTERMSIG(wait_status));  // Pid 1 cannot be killed by itself.
}

}  // namespace gputrace
