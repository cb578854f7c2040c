#include "tools/system/channels.h"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/system/file.h"
#include "tools/system/kernel_figures.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

constexpr uint8_t kListenState = 10;  // TCP_LISTEN, which Unix sockets share.

std::string SocketLink(uint64_t inode) { return fmt::format("socket:[{}]", inode); }

std::vector<std::string> WordsIn(std::string_view line) {
  return absl::StrSplit(std::string(line), ' ', absl::SkipEmpty());
}

// Only the kernel's diagnostics name a Unix socket's peer. They answer for our own network
// namespace.
std::optional<Channels::Socket> AskOfUnixSocket(uint64_t inode) {
  struct {
    nlmsghdr header;
    unix_diag_req request;
  } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                {.sdiag_family = AF_UNIX,
                 .udiag_ino = static_cast<uint32_t>(inode),
                 .udiag_show = UDIAG_SHOW_PEER,
                 .udiag_cookie = {~0U, ~0U}}};
  struct {
    nlmsghdr header;
    unix_diag_msg message;
    nlattr attribute;
    uint32_t value;
  } answer = {};
  const File kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.fd(), &question, sizeof question, 0) < 0 ||
      recv(kernel.fd(), &answer, sizeof answer, MSG_DONTWAIT) < 0 ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  using enum Channels::Socket::Sort;
  if (answer.message.udiag_state == kListenState) return {{kListening}};
  return {{kLocal, answer.attribute.nla_type == UNIX_DIAG_PEER ? answer.value : 0}};
}

}  // namespace

const std::multimap<std::string, Channels::End>& Channels::Ends() {
  if (ends_) return *ends_;
  ends_.emplace();
  for (const pid_t pid : job_) {
    for (const uint64_t fd : FdsOf(pid).value_or(std::vector<uint64_t>())) {
      std::string link = FdTarget(pid, fd);
      struct stat status = {};  // A link's mode tells how its fd was opened.
      if (link.starts_with("pipe:")) {
        lstat(fmt::format("/proc/{}/fd/{}", pid, fd).c_str(), &status);
      } else if (!link.starts_with("socket:")) {
        continue;
      }
      ends_->emplace(std::move(link),
                     End{pid, (status.st_mode & S_IRUSR) != 0, (status.st_mode & S_IWUSR) != 0});
    }
  }
  return *ends_;
}

std::set<pid_t> Channels::OtherEndsOfPipe(const std::string& link, bool reading) {
  std::set<pid_t> pids;
  for (auto [at, end] = Ends().equal_range(link); at != end; ++at) {
    if (reading ? at->second.writes : at->second.reads) pids.insert(at->second.pid);
  }
  return pids;
}

std::set<pid_t> Channels::HoldersOfSocket(uint64_t inode) {
  std::set<pid_t> pids;
  for (auto [at, end] = Ends().equal_range(SocketLink(inode)); at != end; ++at)
    pids.insert(at->second.pid);
  return pids;
}

const Channels::Tcp& Channels::TcpOf(pid_t pid) {
  std::error_code error;
  const auto [entry, added] =
      tcp_.try_emplace(std::filesystem::read_symlink(fmt::format("/proc/{}/ns/net", pid), error));
  Tcp& tcp = entry->second;
  if (!added) return tcp;
  for (const char* table : {"tcp", "tcp6"}) {
    ForEachLine(fmt::format("/proc/{}/net/{}", pid, table), [&](std::string_view line) {
      const std::vector<std::string> words = WordsIn(line);
      const uint64_t inode = words.size() > 9 ? strtoull(words[9].c_str(), nullptr, 10) : 0;
      if (inode == 0) return;
      tcp.ports[inode] = words[1].substr(words[1].find(':') + 1);
      if (strtoul(words[3].c_str(), nullptr, 16) == kListenState) tcp.listeners.insert(inode);
    });
  }
  return tcp;
}

Channels::Socket Channels::SocketOf(pid_t pid, uint64_t inode) {
  if (const auto local = AskOfUnixSocket(inode)) return *local;
  const Tcp& tcp = TcpOf(pid);
  const auto own = tcp.ports.find(inode);
  if (own == tcp.ports.end()) return {};
  const bool serves = std::ranges::any_of(
      tcp.listeners, [&](uint64_t listener) { return tcp.ports.at(listener) == own->second; });
  return {serves ? Socket::Sort::kListening : Socket::Sort::kRemote};
}

bool Channels::ListensOnTcp(pid_t pid) {
  return std::ranges::any_of(TcpOf(pid).listeners,
                             [&](uint64_t inode) { return HoldersOfSocket(inode).contains(pid); });
}

// "3: FLOCK ADVISORY WRITE 70 ..." is followed by a "3: -> FLOCK ADVISORY WRITE 71 ..." for each
// that waits.
pid_t Channels::LockerAgainst(pid_t pid) {
  pid_t holder = 0;
  pid_t found = 0;
  ForEachLine("/proc/locks", [&](std::string_view line) {
    const std::vector<std::string> words = WordsIn(line);
    if (words.size() < 6) return;
    const bool waits = words[1] == "->";
    const auto owner = static_cast<pid_t>(strtol(words[waits ? 5 : 4].c_str(), nullptr, 10));
    if (!waits) holder = owner;
    if (waits && owner == pid) found = std::max(holder, 0);
  });
  return found;
}

}  // namespace gputrace
