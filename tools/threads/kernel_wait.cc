#include "tools/threads/kernel_wait.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "tools/system/proc.h"
#include "tools/system/processor.h"

namespace gputrace::inspect {
namespace {

using format::Wait;

constexpr uint64_t kMostFdsRead = 1024;
constexpr uint64_t kContendedMutex = 2;
constexpr uint64_t kOwnerInMutex = 8;
constexpr long kEpollPwait2 = 441;

class WaitReader {
 public:
  WaitReader(const BlockedCall& call, Remote& remote, const ThreadIds& ids, Channels& channels,
             ThreadStack& thread)
      : call_(call),
        arguments_(call.arguments),
        remote_(remote),
        ids_(ids),
        channels_(channels),
        thread_(thread) {}

  Wait Read() {
    switch (call_.number) {
      case SYS_futex:
        return OfFutex();
      case SYS_nanosleep:
      case SYS_clock_nanosleep:
      case SYS_pause:
      case SYS_rt_sigsuspend:
      case SYS_rt_sigtimedwait:
        return Wait::kSleep;
      case SYS_wait4:
        return OfChild(arguments_[0]);
      case SYS_waitid:
        return OfChild(arguments_[0] == P_PID ? arguments_[1] : 0);
      case SYS_epoll_wait:
      case SYS_epoll_pwait:
      case kEpollPwait2:
      case SYS_accept:
      case SYS_accept4:
        return Wait::kClients;
      case SYS_poll:
      case SYS_ppoll:
        return OfPoll();
      case SYS_select:
      case SYS_pselect6:
        return OfSelect();
      case SYS_connect:
        return Wait::kNetwork;
      case SYS_read:
      case SYS_readv:
      case SYS_pread64:
      case SYS_recvfrom:
      case SYS_recvmsg:
        return OfFd(arguments_[0], true);
      case SYS_write:
      case SYS_writev:
      case SYS_pwrite64:
      case SYS_sendto:
      case SYS_sendmsg:
      case SYS_sendfile:
      case SYS_fsync:
      case SYS_fdatasync:
      case SYS_fstat:
      case SYS_getdents64:
        return OfFd(arguments_[0], false);
      case SYS_flock:
      case SYS_fcntl:
        return OfFileLock();
      case SYS_open:
      case SYS_stat:
      case SYS_lstat:
      case SYS_statfs:
        return OfPath(arguments_[0]);
      case SYS_openat:
      case SYS_newfstatat:
        return OfPath(arguments_[1]);
      default:
        return Wait::kUnknown;
    }
  }

 private:
  pid_t ThreadCalled(uint64_t id) const {
    const auto found = ids_.find(static_cast<pid_t>(id & FUTEX_TID_MASK));
    return found != ids_.end() ? found->second : 0;
  }

  Wait OfFutex() {
    const auto operation = static_cast<int>(arguments_[1]);
    const auto expected = static_cast<uint32_t>(arguments_[2]);
    // The kernel clears a thread's id as it ends, and wakes whoever waits for that.
    if (remote_.IdOfThread(arguments_[0] - kIdInThread) == static_cast<pid_t>(expected) &&
        (operation & FUTEX_PRIVATE_FLAG) == 0 && ThreadCalled(expected) != 0) {
      thread_.holder = ThreadCalled(expected);
      return Wait::kThread;
    }
    if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT && expected == kContendedMutex)
      thread_.holder = ThreadCalled(remote_.memory().Read<uint32_t>(arguments_[0] + kOwnerInMutex));
    const bool shared = (operation & FUTEX_PRIVATE_FLAG) == 0 &&
                        remote_.memory().RegionOf(arguments_[0]).kind == Region::Kind::kForbidden;
    return shared ? Wait::kSharedLock : Wait::kLock;
  }

  Wait OfChild(uint64_t pid) {
    if (static_cast<pid_t>(pid) > 0) thread_.peers = {static_cast<uint32_t>(pid)};
    return Wait::kChild;
  }

  Wait OfPath(Address path) {
    thread_.object = remote_.memory().CString(path, format::kMaxNameSize);
    return Wait::kFile;
  }

  Wait OfFileLock() {
    thread_.object = FdTarget(remote_.pid(), arguments_[0]);
    if (const pid_t locker = Channels::LockerAgainst(remote_.pid()))
      thread_.peers.push_back(locker);
    return Wait::kFileLock;
  }

  Wait WithPeers(const std::set<pid_t>& peers, bool reading) {
    for (const pid_t peer : peers) {
      if (std::ranges::count(thread_.peers, peer) == 0) thread_.peers.push_back(peer);
    }
    return reading ? Wait::kReading : Wait::kWriting;
  }

  Wait OfFd(uint64_t fd, bool reading) {
    constexpr std::string_view kSocket = "socket:[";
    const std::string link = FdTarget(remote_.pid(), static_cast<uint32_t>(fd));
    if (link.starts_with("pipe:"))
      return WithPeers(channels_.OtherEndsOfPipe(link, reading), reading);
    if (link.starts_with("/dev/pts/") || link.starts_with("/dev/tty")) return Wait::kTerminal;
    if (link.starts_with('/')) {
      thread_.object = link;
      return Wait::kFile;
    }
    if (!link.starts_with(kSocket)) return Wait::kClients;  // An event, a timer or a signal.
    const Channels::Socket socket =
        channels_.SocketOf(remote_.pid(), strtoull(&link[kSocket.size()], nullptr, 10));
    if (socket.sort == Channels::Socket::Sort::kLocal)
      return WithPeers(channels_.HoldersOfSocket(socket.peer), reading);
    return socket.sort == Channels::Socket::Sort::kRemote ? Wait::kNetwork : Wait::kClients;
  }

  // Any of them ends the wait, so the one that is likeliest to stands for all.
  void AddFd(uint64_t fd, bool reading, Wait& wait) {
    constexpr std::array kOrder = {Wait::kSleep,   Wait::kFile,     Wait::kWriting, Wait::kReading,
                                   Wait::kNetwork, Wait::kTerminal, Wait::kClients};
    const Wait own = OfFd(fd, reading);
    if (std::ranges::find(kOrder, own) > std::ranges::find(kOrder, wait)) wait = own;
  }

  Wait OfPoll() {
    Wait wait = Wait::kSleep;
    for (uint64_t i = 0; i < std::min(arguments_[1], kMostFdsRead); ++i) {
      const auto entry = remote_.memory().Read<pollfd>(arguments_[0] + i * sizeof(pollfd));
      if (entry.fd >= 0) AddFd(entry.fd, (entry.events & POLLOUT) == 0, wait);
    }
    return wait;
  }

  Wait OfSelect() {
    Wait wait = Wait::kSleep;
    for (uint64_t fd = 0;
         fd < std::min<uint64_t>(static_cast<uint32_t>(arguments_[0]), kMostFdsRead); ++fd) {
      for (const size_t set : {1, 2}) {
        if (arguments_[set] != 0 &&
            (remote_.memory().Read<uint8_t>(arguments_[set] + fd / 8) >> fd % 8 & 1) != 0) {
          AddFd(fd, set == 1, wait);
        }
      }
    }
    return wait;
  }

  const BlockedCall& call_;
  const std::array<uint64_t, 6>& arguments_;
  Remote& remote_;
  const ThreadIds& ids_;
  Channels& channels_;
  ThreadStack& thread_;
};

}  // namespace

void DescribeWait(const BlockedCall& call, Remote& remote, const ThreadIds& ids, Channels& channels,
                  ThreadStack& thread) {
  thread.timed = call.timed();
  thread.wait = WaitReader(call, remote, ids, channels, thread).Read();
  if (thread.wait != Wait::kFile && thread.wait != Wait::kFileLock) thread.object.clear();
}

}  // namespace gputrace::inspect
