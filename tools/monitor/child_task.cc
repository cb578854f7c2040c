#include "tools/monitor/child_task.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace gputrace {
namespace {

// Its length comes first, which tells a whole answer from one that was cut short.
[[noreturn]] void Answer(const File& pipe, const std::string& answer,
                         format::ControlPage& control) {
  const std::string bytes = std::string(BytesOf(answer.size())) + answer;
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t put = write(pipe.fd(), rest.data(), std::min<size_t>(rest.size(), PIPE_BUF));
    if (put <= 0) _exit(1);
    rest.remove_prefix(put);
    control.doorbell.fetch_add(1);
    syscall(SYS_futex, &control.doorbell, FUTEX_WAKE, 1);
  }
  _exit(0);
}

}  // namespace

void ChildTask::Start(format::ControlPage& control, const std::function<std::string()>& work,
                      const std::string& on_exception) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  answer_ = File(ends[0]);
  received_.clear();
  const File telling(ends[1]);
  const pid_t monitor = getpid();
  sigset_t all;
  sigset_t given;
  sigfillset(&all);
  sigdelset(&all, SIGBUS);  // It uses the control page.
  pthread_sigmask(SIG_SETMASK, &all, &given);
  child_ = fork();
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != monitor) _exit(1);
    try {
      Answer(telling, work(), control);
    } catch (const std::exception&) {
      Answer(telling, on_exception, control);  // It must not unwind into the monitor's code.
    }
  }
  pthread_sigmask(SIG_SETMASK, &given, nullptr);
  child_ = std::max(child_, 0);
}

std::optional<std::string> ChildTask::Poll(int milliseconds) {
  pollfd news = {.fd = answer_.fd(), .events = POLLIN};
  while (running() && poll(&news, 1, milliseconds) > 0) {
    std::array<char, PIPE_BUF> buffer = {};
    const ssize_t got = read(answer_.fd(), buffer.data(), buffer.size());
    received_.append(buffer.data(), std::max<ssize_t>(got, 0));
    const bool whole = received_.size() >= sizeof(size_t) &&
                       received_.starts_with(BytesOf(received_.size() - sizeof(size_t)));
    if (got > 0 && !whole) continue;
    waitpid(std::exchange(child_, 0), nullptr, 0);
    return whole ? received_.substr(sizeof(size_t)) : "";
  }
  return std::nullopt;
}

void ChildTask::Stop() {
  Poll();  // If it is gone, its pid may be another's.
  if (!running()) return;
  kill(child_, SIGKILL);
  // One that waits for a dead file server may not die.
  constexpr int kLongestDeathMilliseconds = 2000;
  Poll(kLongestDeathMilliseconds);
  child_ = 0;
}

}  // namespace gputrace
