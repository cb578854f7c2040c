// Samples the GPUs on a thread of its own, so that an NVML that hangs stops nothing else.
#pragma once

#include <map>
#include <memory>

#include "tools/monitor/trace_writer.h"

namespace gputrace {

class CardWatch {
 public:
  explicit CardWatch(TraceWriter& writer) : writer_(writer) {}

  // Waits a moment for a reading. The first call starts the thread: until then no fd of NVML's is
  // open for a forked job to inherit.
  void Sample(bool at_failure);

  // As of the last reading. In many containers NVML's pids are not ours, so for one that it does
  // not list, the use of all cards stands in.
  uint64_t UsedBy(pid_t pid) const;

  // Notes a reading that is still outstanding as a hang.
  void Finish();

 private:
  struct Exchange;

  void NoteHang();

  TraceWriter& writer_;
  std::shared_ptr<Exchange> exchange_;  // The thread keeps it too, and may never end.
  std::map<uint64_t, uint64_t> used_by_;
  uint64_t used_ = 0;
  bool hang_noted_ = false;
};

}  // namespace gputrace
