// Host memory: the cgroups and the machine, and what /proc/PID/status does not tell of a process.
#pragma once

#include <csignal>
#include <functional>
#include <map>
#include <vector>

#include "tools/monitor/memory_scopes.h"
#include "tools/monitor/trace_writer.h"
#include "tools/monitor/watched_process.h"

namespace gputrace {

class HostWatch {
 public:
  HostWatch(TraceWriter& writer, const std::map<pid_t, WatchedProcess>& processes);

  // The processes have been sampled, so every reading is due again, each at its own pace.
  void NoteSampled();

  // Notices kills and sudden growth, and does a slice of what is due.
  void Step();

  // A last reading, which tells whether the last process was killed for memory.
  void Finish() { Look(true); }

  // How much more the job could take at the last reading, under the tightest limit.
  uint64_t room() const { return room_; }

  // For the monitor's handler of SIGTERM.
  static void NoteStopSignal() { stop_signalled_ = 1; }

 private:
  // Keeps one sort of work to a share of a core.
  class Pace {
   public:
    explicit Pace(uint64_t rest) : rest_(rest) {}
    // If it is due, calls `work` until that returns false or has had its slice of time.
    void Run(const std::function<bool()>& work);

   private:
    uint64_t rest_;
    uint64_t spent_ = 0;
    uint64_t next_ = 0;
  };

  struct Scope {
    ScopeFiles files;
    bool wanted = true;
    uint64_t read_at = 0;
    std::optional<uint64_t> kills;
    uint64_t used_written = 0;
  };

  struct Member {
    ScopeFiles cgroup;
    uint64_t anonymous_at_arenas = 0;
  };

  void Follow(pid_t pid);
  void FindScopes();
  void Look(bool always);
  bool ReadPages();
  bool ReadArenas();

  static inline volatile std::sig_atomic_t stop_signalled_ = 0;

  TraceWriter& writer_;
  const std::map<pid_t, WatchedProcess>& processes_;
  CgroupMounts mounts_;
  std::map<pid_t, Member> members_;
  std::map<std::string, Scope> scopes_;  // By path, so the machine comes first.
  bool sampled_ = false;
  bool lost_members_ = false;
  uint64_t looked_at_ = 0;
  uint64_t room_ = UINT64_MAX;
  std::vector<pid_t> pages_owed_;
  std::vector<pid_t> arenas_owed_;
  Pace looks_;
  Pace pages_;
  Pace arenas_;
};

}  // namespace gputrace
