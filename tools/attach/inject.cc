#include "tools/attach/inject.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <sstream>
#include <thread>

#include "tools/attach/loader_stub.h"
#include "tools/attach/safe_point.h"
#include "tools/attach/seccomp.h"
#include "tools/attach/target.h"
#include "tools/ledger/time.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using Outcome = HeldThread::Outcome;

constexpr uint64_t kSearchToLoad = 5 * kSecond;
constexpr uint64_t kSearchToNudge = 500 * kMillisecond;
// The library may be on a slow file server, or another thread in a long dlopen.
constexpr uint64_t kLongestCall = 60 * kSecond;
// Libraries and stacks come and go.
constexpr uint64_t kModulesLast = 250 * kMillisecond;
constexpr useconds_t kBetweenRounds = 1000;
// A thread that was waiting in a bad place will still be, and each stop restarts some timeouts.
constexpr uint64_t kLeaveBlocked = 500 * kMillisecond;

// How little a stop would disturb the thread: lower is better, and empty is not at all.
std::optional<int> Disturbance(pid_t pid, pid_t tid) {
  const char state = ProcStatus(tid).state();
  if (state != 'S' && state != 'R') return std::nullopt;
  std::istringstream call(ReadProcFile(pid, fmt::format("task/{}/syscall", tid)));
  long number = -1;
  std::array<uint64_t, 4> arguments = {};
  // One that is running may hold the GIL, or be between a dlsym and its dlerror.
  if (!(call >> number)) return 4;
  for (uint64_t& argument : arguments) call >> std::hex >> argument;
  switch (number) {
    // These may be half done, and would return a short count.
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
      return std::nullopt;
    case SYS_recvfrom:
    case SYS_recvmsg:
      if ((arguments[number == SYS_recvfrom ? 3 : 2] & MSG_WAITALL) != 0) return std::nullopt;
      break;
    // Their timeouts start over.
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      if (static_cast<int>(arguments[3]) >= 0) return 6;
      break;
    case SYS_rt_sigtimedwait:
    case SYS_semtimedop:
      return 6;
    default:
      break;
  }
  // While a thread is borrowed, the process's signals go to others. Python wants them in the first.
  return tid == pid ? 2 : 0;
}

std::vector<pid_t> Candidates(pid_t pid) {
  std::multimap<int, pid_t> ranked;
  for (const pid_t tid : ThreadsOf(pid)) {
    if (const auto rank = Disturbance(pid, tid)) ranked.emplace(*rank, tid);
  }
  std::vector<pid_t> threads;
  for (const auto& [rank, tid] : ranked) threads.push_back(tid);
  return threads;
}

absl::Status Explain(pid_t pid, Outcome outcome) {
  if (outcome == Outcome::kDone) return absl::OkStatus();
  if (outcome == Outcome::kStopped)
    return Refusal(pid, "it is stopped", fmt::format("continue it with `kill -CONT {}`", pid));
  if (outcome == Outcome::kTimedOut)
    return Refusal(pid, "a thread of it did not answer in time", "try again");
  return Refusal(pid, "it ended, or ran another program, meanwhile");
}

using Work = std::function<absl::Status(HeldThread&, const File& memory, const RemoteModule& libc)>;

class Search {
 public:
  Search(pid_t pid, Work work) : pid_(pid), work_(std::move(work)) {}

  absl::Status Run(uint64_t patience, const std::atomic<bool>& cancelled) {
    const uint64_t deadline = MonotonicNow() + patience;
    do {
      if (absl::Status fit = Refresh(); !fit.ok()) return fit;
      for (const pid_t tid : Candidates(pid_)) {
        if (cancelled.load()) return Refusal(pid_, "gputrace was interrupted first");
        if (points_->libc() == nullptr || MonotonicNow() < left_until_[tid]) continue;
        if (const auto result = Try(tid)) return *result;
      }
      usleep(kBetweenRounds);
    } while (MonotonicNow() < deadline && !cancelled.load());
    if (points_->libc() == nullptr) return Refusal(pid_, "it has not loaded glibc");
    return Refusal(pid_,
                   fmt::format("no thread came to a point where loading a library is safe; the "
                               "last one seen was {}",
                               obstacle_),
                   fmt::format("try again, or {}", kStartDormant));
  }

 private:
  absl::Status Refresh() {
    if (points_ && MonotonicNow() < refreshed_ + kModulesLast) return absl::OkStatus();
    if (absl::Status there = CheckTarget(pid_); !there.ok()) return there;
    points_.reset();
    memory_ = File(fmt::format("/proc/{}/mem", pid_), O_RDWR);
    if (!memory_.ok()) return PtraceRefusal(pid_, errno);
    points_.emplace(pid_, memory_);
    if (points_->libc() != nullptr) gadgets_ = Gadgets::In(*points_->libc(), points_->vdso());
    refreshed_ = MonotonicNow();
    return absl::OkStatus();
  }

  // Empty if the search should go on.
  std::optional<absl::Status> Try(pid_t tid) {
    HeldThread thread(tid);
    const Outcome outcome = thread.Stop(MonotonicNow() + kSearchToLoad);
    if (outcome == Outcome::kForbidden) {
      const int error = errno;
      const char state = ProcStatus(tid).state();
      if (state == 'X' || state == 'Z') return std::nullopt;
      return PtraceRefusal(pid_, error);
    }
    if (outcome == Outcome::kGone || outcome == Outcome::kBusy) return std::nullopt;
    if (outcome != Outcome::kDone) return Explain(pid_, outcome);
    if (!gadgets_.StillIn(memory_)) return std::nullopt;
    if (const std::string_view obstacle = points_->Obstacle(thread); !obstacle.empty()) {
      obstacle_ = obstacle;
      if (thread.blocked()) left_until_[tid] = MonotonicNow() + kLeaveBlocked;
      return std::nullopt;
    }
    if (absl::Status allowed = CheckSeccomp(pid_, tid); !allowed.ok()) return allowed;
    if (!thread.Borrow(memory_, gadgets_)) return std::nullopt;
    return work_(thread, memory_, *points_->libc());
  }

  pid_t pid_;
  Work work_;
  File memory_;
  std::optional<SafePoints> points_;
  Gadgets gadgets_;
  uint64_t refreshed_ = 0;
  std::map<pid_t, uint64_t> left_until_;
  std::string_view obstacle_ = "in a call that cannot be interrupted without harm";
};

// The tracer is a thread of its own, whose end lets go of whatever it still traces. Ctrl-Z waits,
// or the borrowed thread would stand still with it.
absl::Status AtSafePoint(pid_t pid, uint64_t patience, const std::atomic<bool>& cancelled,
                         const Work& work) {
  sigset_t stops;
  sigset_t given;
  sigemptyset(&stops);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) sigaddset(&stops, signal);
  pthread_sigmask(SIG_BLOCK, &stops, &given);
  absl::Status result;
  std::thread([&] { result = Search(pid, work).Run(patience, cancelled); }).join();
  pthread_sigmask(SIG_SETMASK, &given, nullptr);
  return result;
}

StubData FunctionsOf(const RemoteModule& libc) {
  constexpr uint64_t kAsDlopen = 0x80000000;  // __RTLD_DLOPEN
  StubData data = {.errno_location = libc.Find("__errno_location").address,
                   .register_atfork = libc.Find("__register_atfork").address,
                   .dlopen = libc.Find("dlopen").address,
                   .dlerror = libc.Find("dlerror").address,
                   .flags = RTLD_NOW};
  if (data.dlopen == 0) {  // Before glibc 2.34 it is in libdl, which may not be loaded.
    data.dlopen = libc.Find("__libc_dlopen_mode").address;
    data.flags |= kAsDlopen;
  }
  return data;
}

absl::Status LoadFailure(pid_t pid, const std::string& message) {
  std::string remedy(kStartDormant);
  if (message.find(std::strerror(EMFILE)) != std::string::npos)
    remedy =
        fmt::format("loading takes one fd for a moment; raise its limit with `prlimit -p {}`", pid);
  return Refusal(pid, "it could not load the library" + (message.empty() ? "" : ": " + message),
                 remedy);
}

absl::Status Load(pid_t pid, const std::string& library, HeldThread& thread, const File& memory,
                  const RemoteModule& libc) {
  StubData data = FunctionsOf(libc);
  if (data.dlopen == 0 || data.errno_location == 0 || data.register_atfork == 0)
    return Refusal(pid, "its libc has no dlopen", kStartDormant);
  if (sizeof data + library.size() >= kStubPage) return LoadFailure(pid, "the path is too long");
  const uint64_t deadline = MonotonicNow() + kLongestCall;
  const auto stub = thread.Syscall(
      SYS_mmap,
      {0, 2 * kStubPage, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX, 0},
      deadline);
  if (!stub) return Explain(pid, Outcome::kGone);
  if (*stub < 0) {
    return LoadFailure(pid, fmt::format("mapping a page of code failed ({})",
                                        std::strerror(static_cast<int>(-*stub))));
  }
  const uint64_t data_at = *stub + kStubPage;
  if (!thread.Poke(*stub, StubCode()) || !thread.Poke(data_at, BytesOf(data)) ||
      !thread.Poke(data_at + sizeof data, library)) {
    return LoadFailure(pid, "ptrace may not write code here");
  }
  if (const Outcome outcome = thread.Call(*stub, deadline); outcome != Outcome::kDone)
    return Explain(pid, outcome);
  memory.Read(data_at, sizeof data).copy(reinterpret_cast<char*>(&data), sizeof data);
  if (data.handle != 0) return absl::OkStatus();
  const std::string message = data.message == 0 ? "" : memory.Read(data.message, kStubPage);
  return LoadFailure(pid, message.substr(0, message.find('\0')));
}

}  // namespace

absl::Status Inject(pid_t pid, const std::string& library, const std::atomic<bool>& cancelled) {
  return AtSafePoint(pid, kSearchToLoad, cancelled,
                     [&](HeldThread& thread, const File& memory, const RemoteModule& libc) {
                       return Load(pid, library, thread, memory, libc);
                     });
}

void Nudge(pid_t pid, uint64_t function, const std::atomic<bool>& cancelled) {
  const auto call = [&](HeldThread& thread, const File&, const RemoteModule&) {
    // It may have run another program since the address was read.
    const bool there = std::ranges::any_of(MappingsOf(pid), [&](const MappedRange& range) {
      return range.Holds(function) && range.file_name().starts_with("libgputrace");
    });
    return Explain(pid,
                   there ? thread.Call(function, MonotonicNow() + kLongestCall) : Outcome::kGone);
  };
  AtSafePoint(pid, kSearchToNudge, cancelled, call).IgnoreError();
}

}  // namespace gputrace
