// Who is at the other end of a pipe, a socket or a file's lock, among some processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace gputrace {

// It reads /proc when it is first asked, and is then of that moment.
class Channels {
 public:
  struct Socket {
    enum class Sort { kOther, kListening, kLocal, kRemote };

    Sort sort = Sort::kOther;  // A connection that a listener accepted counts as listening.
    uint64_t peer = 0;         // The inode of a local one's other end, or 0.
  };

  explicit Channels(std::vector<pid_t> job) : job_(std::move(job)) {}

  // Those that have the other end of the pipe than a reader, or else than a writer.
  std::set<pid_t> OtherEndsOfPipe(const std::string& link, bool reading);
  std::set<pid_t> HoldersOfSocket(uint64_t inode);
  Socket SocketOf(pid_t pid, uint64_t inode);
  bool ListensOnTcp(pid_t pid);

  // The process whose lock on a file this one waits for, or 0.
  static pid_t LockerAgainst(pid_t pid);

 private:
  struct End {
    pid_t pid;
    bool reads;
    bool writes;
  };
  struct Tcp {
    std::map<uint64_t, std::string> ports;  // By inode.
    std::set<uint64_t> listeners;
  };

  const std::multimap<std::string, End>& Ends();
  const Tcp& TcpOf(pid_t pid);

  std::vector<pid_t> job_;
  std::optional<std::multimap<std::string, End>> ends_;  // By what /proc calls them.
  std::map<std::string, Tcp> tcp_;                       // By network namespace.
};

}  // namespace gputrace
