// Notices that a process has stopped moving, and records where its threads stand.
#pragma once

#include <map>
#include <memory>

#include "tools/monitor/child_task.h"
#include "tools/monitor/trace_writer.h"
#include "tools/monitor/watched_process.h"
#include "tools/threads/pulse.h"

namespace gputrace {

class StallWatch {
 public:
  StallWatch(format::ControlPage& control, TraceWriter& writer,
             const std::map<pid_t, WatchedProcess>& processes)
      : control_(control), writer_(writer), processes_(processes) {}

  // For each new image. An earlier monitor may have left one that is `older` than this in a stall.
  void Follow(pid_t pid, bool older);
  void Step();
  // Waits a moment for a reading that is under way.
  void Finish();

  // For a thread that waits while it prints a traceback, and for a process that waits as it exits.
  void ReadTraceback(pid_t thread);
  void ReadLastException(pid_t pid);

 private:
  struct Subject {
    explicit Subject(pid_t pid) : pulse(pid) {}
    uint64_t moved_at(pid_t pid) const;

    inspect::Pulse pulse;
    uint64_t followed_at = 0;
    uint64_t still_at = 0;       // The last glance that found it still.
    bool in_trace = false;       // The trace has it as stalled.
    uint64_t read_at = 0;        // In this stall, or 0.
    uint64_t still_threads = 0;  // Then.
    bool raised = false;         // The trace has its uncaught exception.
    bool had_parent = false;     // In the job.
    uint64_t orphaned_at = 0;
    bool read_as_orphan = false;
  };

  void Glance();
  void NoteOrphans(uint64_t now);
  std::vector<pid_t> Due(uint64_t now) const;
  void BeginReading(uint64_t now);
  void Collect(int milliseconds);
  void WriteException(pid_t pid, pid_t thread);

  format::ControlPage& control_;
  TraceWriter& writer_;
  const std::map<pid_t, WatchedProcess>& processes_;
  std::map<pid_t, Subject> subjects_;
  ChildTask reading_;
  uint64_t reading_began_ = 0;
  uint64_t next_glance_ = 0;
  uint64_t readings_paid_until_ = 0;
};

}  // namespace gputrace
