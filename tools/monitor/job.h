// The command that `gputrace run` runs. It shares our terminal and process group, and gets the
// signals that are sent to us alone.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace gputrace {

class Job {
 public:
  // Returns 0, or the errno of the exec.
  int Start(const std::vector<std::string>& command);

  // The wait status, once it has ended.
  std::optional<int> Poll(bool wait);

  pid_t pid() const { return pid_; }

  // Whether a signal that asks a job to stop has come while one ran.
  static bool Interrupted();

  // Ends this process as the job ended, by its status or by its signal.
  [[noreturn]] static void EndLike(int wait_status);

 private:
  pid_t pid_ = 0;
};

}  // namespace gputrace
