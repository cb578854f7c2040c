#include "tools/monitor/witness.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/monitor/signal_sieve.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

// Nothing tells us when the job leaves the group or is continued.
constexpr uint64_t kBetweenLooksAtJob = 200 * kMillisecond;

struct WitnessMessage {
  enum class Kind { kReport, kReportedUntil, kStopping, kGoingOn };
  Kind kind = Kind::kReport;
  Signal signal;
};

bool TellWitness(int pipe, const WitnessMessage& message) {
  return write(pipe, &message, sizeof message) == sizeof message;
}

// The kernel lets us repeat all that sigqueue said, but of kill only the number.
void Deliver(pid_t job, const Signal& signal) {
  siginfo_t info = {};
  info.si_signo = signal.number;
  info.si_code = signal.code;
  info.si_pid = signal.sender;
  info.si_uid = signal.user;
  info.si_value = std::bit_cast<sigval>(signal.value);
  if (signal.code != SI_QUEUE || syscall(SYS_rt_sigqueueinfo, job, signal.number, &info) != 0)
    kill(job, signal.number);
}

// As in proc(5), or 'X' if there is no such process.
char StateLetterOf(pid_t pid) {
  const std::string text = File(fmt::format("/proc/{}/stat", pid)).Read(0, 128);
  const size_t name_end = text.rfind(") ");
  return name_end == std::string::npos ? 'X' : text[name_end + 2];
}

bool IsBusy(pid_t pid) {
  const char state = StateLetterOf(pid);
  return state == 'R' || state == 'D';
}

// `pkill gputrace` must miss the witness, as it misses the job, and `pkill -f train.py` must hit
// both. The job's words end our command line, so those before them give way to its name.
void TakeWitnessName(const std::vector<std::string>& command) {
  constexpr std::string_view kName = "witness";
  prctl(PR_SET_NAME, kName.data());
  size_t ours = 0;
  const File line("/proc/self/cmdline");
  while (const size_t more = line.Read(ours, 1 << 16).size()) ours += more;
  for (const std::string& word : command) ours -= std::min(ours, word.size() + 1);
  if (ours <= kName.size()) return;
  std::memset(program_invocation_name, ' ', ours - 1);
  kName.copy(program_invocation_name, kName.size());
}

class Witnessing {
 public:
  Witnessing(pid_t parent, pid_t job, int pipe) : parent_(parent), job_(job), pipe_(pipe) {
    sigset_t all;
    sigfillset(&all);
    signals_ = signalfd(-1, &all, SFD_NONBLOCK);
    fcntl(pipe_, F_SETFL, O_NONBLOCK);
  }

  void Run() {
    while (signals_ >= 0) {
      // What was due before the signals were read cannot have been sighted unnoticed.
      const uint64_t now = MonotonicNow();
      ReadSignals();
      if (!ReadMessages()) return;
      if (const uint64_t time = MonotonicNow(); sieve_.AsksForReports(time)) AskForReports(time);
      while (const auto due = sieve_.TakeDue(now)) Deliver(job_, *due);
      if (parent_stopping_ && std::toupper(StateLetterOf(job_)) != 'T') kill(parent_, SIGCONT);
      Sleep();
    }
  }

 private:
  // A job that leaves the group would have led it, and must still get what is sent to it. So we
  // leave too, and then see only what goes to every process.
  void ReadSignals() {
    const bool job_left = in_group_ && getpgid(job_) != getpgid(0);
    if (job_left) in_group_ = setsid() < 0;
    for (signalfd_siginfo info = {}; read(signals_, &info, sizeof info) == sizeof info;) {
      const auto sender = static_cast<pid_t>(info.ssi_pid);
      if (job_left || sender == parent_ || sender == job_) continue;
      sieve_.Sight({static_cast<int>(info.ssi_signo), info.ssi_code, sender, info.ssi_uid,
                    info.ssi_code == SI_QUEUE ? info.ssi_ptr : 0, MonotonicNow()});
    }
  }

  bool ReadMessages() {
    using Kind = WitnessMessage::Kind;
    WitnessMessage message;
    ssize_t size = 0;
    while ((size = read(pipe_, &message, sizeof message)) == sizeof message) {
      if (message.kind == Kind::kReport) {
        sieve_.Report(message.signal);
      } else if (message.kind == Kind::kReportedUntil) {
        sieve_.ReportedUntil(message.signal.value);
      } else {
        parent_stopping_ = message.kind == Kind::kStopping;
      }
    }
    return size != 0;
  }

  // A parent that sleeps has no signal pending. Otherwise it is sent the last of all signals, which
  // it handles after those that are.
  void AskForReports(uint64_t time) {
    // This fails, but only once it has the lock under which a signal goes round a group.
    setpgid(parent_, parent_);
    const auto question = std::bit_cast<sigval>(time);
    if (StateLetterOf(parent_) != 'S' && sigqueue(parent_, SIGRTMAX, question) == 0) return;
    ReadMessages();
    sieve_.ReportedUntil(time);
  }

  void Sleep() const {
    const uint64_t next = sieve_.NextEvent();
    const uint64_t rest = std::min(next - std::min(next, MonotonicNow()), kBetweenLooksAtJob);
    const timespec timeout = {.tv_nsec = static_cast<long>(rest)};
    std::array<pollfd, 2> awaited = {{{signals_, POLLIN, 0}, {pipe_, POLLIN, 0}}};
    ppoll(awaited.data(), awaited.size(), &timeout, nullptr);
  }

  pid_t parent_;
  pid_t job_;
  int pipe_;
  int signals_ = -1;
  bool in_group_ = true;
  bool parent_stopping_ = false;
  SignalSieve sieve_{IsBusy};
};

[[noreturn]] void BeWitness(pid_t parent, pid_t job, int pipe,
                            const std::vector<std::string>& command) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) close(fd);
  for (const uint64_t fd : FdsOf(getpid()).value_or(std::vector<uint64_t>())) {
    if (static_cast<int>(fd) != pipe) close(static_cast<int>(fd));
  }
  TakeWitnessName(command);
  if (getppid() == parent) Witnessing(parent, job, pipe).Run();
  _exit(0);
}

}  // namespace

void Witness::Start(pid_t job, const std::vector<std::string>& command) {
  job_ = job;
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const File theirs(ends[0]);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child <= 0) close(ends[1]);
  if (child == 0) BeWitness(parent, job, ends[0], command);
  if (child < 0) return;
  pid_ = last_pid_ = child;
  pipe_ = ends[1];
}

void Witness::End(bool reaped) {
  const pid_t child = pid_.exchange(0);
  if (child == 0) return;
  close(pipe_.exchange(-1));
  if (!reaped && kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);
}

bool Witness::Answer(const siginfo_t& info) const {
  if (info.si_pid == 0 || info.si_pid != last_pid_.load()) return false;
  if (info.si_code == SI_QUEUE) {
    TellWitness(pipe_, {WitnessMessage::Kind::kReportedUntil,
                        {.value = std::bit_cast<uint64_t>(info.si_value)}});
  }
  return true;
}

void Witness::Report(const siginfo_t& info) const {
  const Signal signal = {info.si_signo,
                         info.si_code,
                         info.si_pid,
                         info.si_uid,
                         info.si_code == SI_QUEUE ? std::bit_cast<uint64_t>(info.si_value) : 0,
                         MonotonicNow()};
  // SIGSTOP to the group stops it too, and only we may have been told to go on.
  siginfo_t stop = {};
  if (signal.number == SIGCONT && pid() != 0 &&
      waitid(P_PID, pid(), &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 && stop.si_pid != 0) {
    kill(pid(), SIGCONT);
  }
  if (TellWitness(pipe_, {WitnessMessage::Kind::kReport, signal})) return;
  // The terminal signals the whole group. A hang-up goes to a session's leader alone.
  if (signal.code != SI_KERNEL || (signal.number == SIGHUP && getsid(0) == getpid()))
    Deliver(job_, signal);
}

void Witness::WatchStop(bool stopping) const {
  TellWitness(pipe_, {stopping ? WitnessMessage::Kind::kStopping : WitnessMessage::Kind::kGoingOn});
}

}  // namespace gputrace
