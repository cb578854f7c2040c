// The /dev/shm that the job sees, which need not be the monitor's own.
#pragma once

#include <sys/types.h>

#include <map>

#include "tools/monitor/trace_writer.h"
#include "tools/system/file.h"

namespace gputrace {

class ShmWatch {
 public:
  explicit ShmWatch(TraceWriter& writer) : writer_(writer) {}

  // Returns the device of the process's /dev/shm, or 0, and keeps it in view from now on.
  uint64_t Follow(pid_t pid);

  // Writes how full each one is, if that has changed.
  void Sample();

  // Lists its files, unless so little is in use that the failure at hand cannot be about them.
  void ListIfFull(uint64_t device);
  void ListAllAtEnd();

 private:
  struct Mount {
    File folder;  // Open only if it is not ours, and so would vanish with the job.
    std::pair<uint64_t, uint64_t> last_free = {UINT64_MAX, 0};
    std::filesystem::path path() const;
  };

  void List(uint64_t device, bool at_end);

  TraceWriter& writer_;
  std::map<uint64_t, Mount> mounts_;
};

}  // namespace gputrace
