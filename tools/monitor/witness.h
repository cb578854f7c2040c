// A child of `gputrace run`, in its process group, that passes on to the job the signals which it
// does not get itself. signal_sieve.h has the rules.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <string>
#include <vector>

namespace gputrace {

// It holds none of our fds, and the kernel kills it when our main thread ends. If there is none,
// for lack of a pid or because it was killed, all signals but the terminal's are passed on.
//
// Only Start may not be called from a signal handler.
class Witness {
 public:
  // With all signals blocked. `command` is the job's.
  void Start(pid_t job, const std::vector<std::string>& command);
  // With all signals blocked. Kills and reaps it, unless it has been `reaped`.
  void End(bool reaped);

  // Whether a signal is the witness's way of talking to us, which has then been answered.
  bool Answer(const siginfo_t& info) const;

  // For each signal that was meant for the job.
  void Report(const siginfo_t& info) const;

  // While we stop because the job has, it wakes us if the job goes on or is killed without us.
  void WatchStop(bool stopping) const;

  pid_t pid() const { return pid_.load(); }

 private:
  pid_t job_ = 0;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<pid_t> last_pid_ = 0;  // Its signals can outlive it.
  std::atomic<int> pipe_ = -1;
};

}  // namespace gputrace
