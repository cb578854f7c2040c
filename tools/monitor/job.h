// The command that `gputrace run` runs. It shares our terminal and process group, and to whoever
// started us we stand for it: it gets each of our signals once, we stop when it is suspended, and
// it dies if we are killed. If we crash, we only wait for it and end as it does.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "tools/monitor/leash.h"

namespace gputrace {

// There is one at a time, which belongs to the main thread.
class Job {
 public:
  // Returns 0, or the errno of the exec. `command` must be the last words of our own.
  int Start(const std::vector<std::string>& command);

  // The wait status, once it has ended.
  std::optional<int> Poll();
  int Wait();

  pid_t pid() const { return pid_; }

  // Whether a signal that asks a job to stop has come while one ran.
  static bool Interrupted();

  // Our exit status if we crash and the job succeeds. It is 0 unless this is called.
  static void SetStatusAfterCrash(int status);

  // Ends this process as the job ended, by its status or by its signal.
  [[noreturn]] static void EndLike(int wait_status);

 private:
  std::vector<std::string> command_;
  pid_t pid_ = 0;
  Leash leash_;
};

}  // namespace gputrace
