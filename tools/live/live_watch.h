// Keeps a Sentry beside a monitor, for as long as the host has room for it.
#pragma once

#include "tools/live/live_options.h"
#include "tools/monitor/child_task.h"
#include "tools/monitor/monitor.h"

namespace gputrace {

class LiveWatch {
 public:
  explicit LiveWatch(LiveOptions options);

  // After each step of the monitor.
  void Step(Monitor& monitor);
  // Once that has written the last of the trace.
  void Finish(Monitor& monitor);

 private:
  LiveOptions options_;
  File alarm_;
  ChildTask sentry_;
  std::filesystem::path folder_;  // That the sentry was given.
  uint64_t first_verdict_;
};

}  // namespace gputrace
