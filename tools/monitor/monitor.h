// Watches the traced processes of one run and place from outside.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "tools/monitor/budget_watch.h"
#include "tools/monitor/card_watch.h"
#include "tools/monitor/host_watch.h"
#include "tools/monitor/look_watch.h"
#include "tools/monitor/shm_watch.h"
#include "tools/monitor/stall_watch.h"
#include "tools/monitor/trace_writer.h"
#include "tools/monitor/watched_process.h"
#include "tools/spool/spool.h"
#include "trace_format/control.h"

namespace gputrace {

class Monitor {
 public:
  // With `claim`, fails with kAlreadyExists if the place has a monitor. Without, whoever started
  // this process has claimed it already.
  static absl::StatusOr<std::unique_ptr<Monitor>> Start(const std::filesystem::path& folder,
                                                        bool claim);

  // Does what is due, then sleeps until something may be. A signal ends the sleep early.
  void Step();

  // For the parent of a process, who learns its status first-hand.
  void NoteEnded(pid_t pid, int wait_status);

  // Whether a traced process is running.
  bool Busy();

  // Writes the last of the trace. Unless processes are `left` to a successor, gives up the claim,
  // and returns false if a new process came just before that and still needs this monitor.
  bool Finish(bool left);

  // For a job that never started: leaves no file behind, so that it is not the newest run.
  void Discard();

  bool spooled() const { return spool_.exists(); }

  // For `gputrace attach`, which holds the run's lease and records its end.
  format::ControlPage& control() { return *control_; }
  const std::filesystem::path& folder() const { return run_; }
  TraceWriter& writer() { return writer_; }

  // The memory that is left under the job's nearest limit.
  uint64_t room() const { return host_.room(); }
  // Whether a look has found growth that is heading for a limit, since this was last asked.
  bool TakeAlarm() { return looks_.TakeAlarm(); }

 private:
  Monitor(Spool spool, const format::FileHeader& header, format::ControlPage* control);

  void FollowRun();
  void FindNewProcesses();
  void NoticeEndings();
  void ServeRequests();
  void Serve(uint32_t request);
  void Sample();
  void ShowGauges(pid_t pid, const WatchedProcess& process, size_t children);
  void StepLooks();

  Spool spool_;
  std::filesystem::path run_;  // The spool, if there is one.
  format::FileHeader header_;
  std::string prefix_;
  format::ControlPage* control_;
  BudgetWatch budget_{run_, spool_, header_, *control_};
  TraceWriter writer_;
  ShmWatch shm_{writer_};
  CardWatch cards_{writer_};
  std::set<std::string> known_files_;
  std::map<pid_t, WatchedProcess> processes_;
  HostWatch host_{writer_, processes_};
  LookWatch looks_{run_, header_, *control_, writer_};
  StallWatch stalls_{*control_, writer_, processes_};
  uint32_t rung_ = 0;
  uint64_t next_search_ = 0;
  uint64_t next_sample_ = 0;
  bool surroundings_written_ = false;
  bool search_owed_ = true;
  bool moved_ = false;
};

// The whole life of a monitor that was started detached. Returns its exit status. `beside` follows
// each step, and the end.
int RunDetachedMonitor(const std::filesystem::path& run,
                       const std::function<void(Monitor&, bool ended)>& beside);

}  // namespace gputrace
