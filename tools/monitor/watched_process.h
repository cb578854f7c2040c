// One traced process, as the monitor sees it from outside.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "tools/monitor/trace_writer.h"

namespace gputrace {

class WatchedProcess {
 public:
  // `seen` is when it is known to have been running, which tells it from a later one with its pid.
  WatchedProcess(pid_t pid, uint64_t seen);

  // Empty while it runs.
  std::optional<format::Ended> Ending() const;

  void Sample(TraceWriter& writer, bool at_failure);

  // Only its memory. Empty if it has none any more.
  std::optional<format::Sample> Memory() const;
  const format::Sample& last_sample() const { return last_sample_; }
  size_t last_fd_count() const { return last_fds_.size(); }
  pid_t parent() const { return parent_; }

 private:
  pid_t pid_;
  pid_t parent_ = 0;
  uint64_t seen_;
  File pidfd_;
  format::Sample last_sample_;
  std::vector<uint64_t> last_fds_;
  uint64_t most_threads_ = 0;
};

}  // namespace gputrace
