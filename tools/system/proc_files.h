// What /proc tells of another process: its status, mappings, threads and children.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace {

// The whole of /proc/PID/NAME, or nothing.
std::string ReadProcFile(pid_t pid, std::string_view name);

// /proc/PID/status. `pid` may be a thread's.
class ProcStatus {
 public:
  explicit ProcStatus(pid_t pid) : text_("\n" + ReadProcFile(pid, "status")) {}

  bool exists() const { return text_.size() > 1; }
  std::vector<std::string> Words(std::string_view field) const;
  // 0 if there is no such word. -1 is the last.
  uint64_t Number(std::string_view field, int word = 0) const;
  char state() const;

 private:
  std::string text_;
};

struct MappedRange {
  bool Holds(uint64_t address) const { return address >= start && address < end; }
  std::string_view file_name() const;

  uint64_t start = 0;
  uint64_t end = 0;
  std::string access;  // Such as r-xp.
  uint64_t offset = 0;
  uint64_t inode = 0;
  std::string path;  // Without " (deleted)".
};

std::vector<MappedRange> MappingsOf(pid_t pid);

std::vector<pid_t> ThreadsOf(pid_t pid);

// All but this process, which may be one of them.
std::vector<pid_t> ChildrenOf(pid_t pid);

}  // namespace gputrace
