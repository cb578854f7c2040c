// Has the job's Python objects looked at when there is something to explain: as a process grows, at
// a refusal, and before its interpreter frees them.
#pragma once

#include <filesystem>
#include <list>
#include <map>

#include "tools/monitor/child_task.h"
#include "tools/monitor/look_pace.h"
#include "tools/monitor/trace_writer.h"

namespace gputrace {

class LookWatch {
 public:
  // `run` must outlive it.
  LookWatch(const std::filesystem::path& run, const format::FileHeader& monitor,
            format::ControlPage& control, TraceWriter& writer)
      : run_(run), monitor_(monitor), control_(control), writer_(writer) {}

  // For each new image, also one that comes by exec.
  void Follow(const format::FileHeader& process);
  void Forget(pid_t pid);

  void Observe(pid_t pid, const Gauges& gauges);

  // The processes that wait for a look, and have not been answered. Observe them before Step.
  std::vector<pid_t> Asking() const;

  // `room` is how much more memory the job may take before it is killed.
  void Step(uint64_t room);

  void Stop();

  bool TakeAlarm() { return std::exchange(alarm_, false); }

 private:
  struct Subject {
    format::FileHeader header;
    LookPace pace;
    bool hopeless = false;   // It has no Python that can be read.
    bool importing = false;  // This and the next are as of the last check.
    bool suspect = false;
  };

  struct Task {
    pid_t pid = 0;
    std::atomic<uint32_t>* request = nullptr;  // Null unless a thread waits.
    uint32_t taken = 0;                        // What that holds while it does.
    uint64_t began = 0;
    ChildTask child;
  };

  bool Deserves(const Subject& subject, uint32_t request) const;
  void Serve(std::atomic<uint32_t>& request, uint64_t room);
  void Begin(Subject& subject, std::atomic<uint32_t>* request, uint32_t taken, uint64_t room);
  bool Collect(Task& task);
  void Charge(const Task& task, uint64_t cost);
  void End(pid_t pid);

  const std::filesystem::path& run_;
  format::FileHeader monitor_;
  format::ControlPage& control_;
  TraceWriter& writer_;
  std::map<pid_t, Subject> subjects_;
  std::list<Task> tasks_;
  uint64_t spent_ = 0;  // Processor time.
  uint64_t next_check_ = 0;
  bool alarm_ = false;
  uint64_t refusals_paid_until_ = 0;
  uint64_t exits_paid_until_ = 0;
};

}  // namespace gputrace
