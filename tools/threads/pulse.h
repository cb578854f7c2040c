// Tells for how long each thread of a process has not moved, from a glance now and then.
//
// A thread moves if it reads or writes, takes new pages, or comes to a state that it has not been
// in lately. Its state is where its Python frames stand and what their variables hold, leaving out
// the standard library's innermost frames, which poll with ever new deadlines.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "tools/system/tasks.h"
#include "tools/threads/remote.h"

namespace gputrace::inspect {

class Pulse {
 public:
  struct Beat {
    uint64_t moved_at = 0;  // The last glance that showed it moving.
    bool loops = false;     // Since then its own Python code has gone round and round.
  };

  explicit Pulse(pid_t pid) : pid_(pid) {}

  // Other threads are followed only while the main one is still, and only those that run Python.
  void Take(uint64_t now);

  // Null for one that is not followed.
  const Beat* BeatOf(pid_t tid) const;
  // A sum that changes when a followed thread has come to rest for `least`, or leaves it.
  uint64_t StillThreads(uint64_t now, uint64_t least) const;

  // Null if the process cannot be read. It may not know of the latest mappings.
  Remote* remote();
  bool has_python() const { return remote_ != nullptr && remote_->python() != nullptr; }

 private:
  struct Thread : Beat {
    uint64_t waits = 0;
    uint64_t woke_at = 0;
    TaskWork work;
    uint64_t instruction = 0;
    std::deque<uint64_t> states;
  };
  struct Code {
    bool of_standard_library = false;
    uint64_t variables = 0;
  };

  void Glance(pid_t tid, PythonThread* python, uint64_t now);
  bool IsInNewState(PythonThread& python, Thread& thread);
  const Code& CodeAt(Address frame);
  uint64_t HashVariables(Address frame, bool with_globals);

  pid_t pid_;
  std::unique_ptr<Remote> remote_;
  uint64_t glances_ = 0;
  uint64_t next_opening_ = 0;  // In glances.
  uint64_t processor_time_ = 0;
  uint64_t bytes_ = 0;
  bool others_followed_ = false;
  std::map<pid_t, Thread> threads_;
  absl::flat_hash_map<Address, Code> codes_;
};

}  // namespace gputrace::inspect
