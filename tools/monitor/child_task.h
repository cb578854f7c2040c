// Work that the monitor does in a forked child. The monitor goes on serving the job meanwhile, can
// end the work at any point, outlives its crash, and never holds its memory.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "tools/system/file.h"
#include "trace_format/control.h"

namespace gputrace {

class ChildTask {
 public:
  ChildTask() = default;
  ChildTask(const ChildTask&) = delete;
  ChildTask& operator=(const ChildTask&) = delete;
  ~ChildTask() { Stop(); }

  // The child rings the page's doorbell when it is done. An exception gives `on_exception`.
  void Start(format::ControlPage& control, const std::function<std::string()>& work,
             const std::string& on_exception = "");

  bool running() const { return child_ != 0; }

  // What the work returned, once it has: empty if the child died. It waits so long for news.
  std::optional<std::string> Poll(int milliseconds = 0);

  void Stop();

 private:
  pid_t child_ = 0;
  File answer_;  // A pipe from it, since whoever waits for the job may reap it too.
  std::string received_;
};

}  // namespace gputrace
