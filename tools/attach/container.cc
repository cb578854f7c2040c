#include "tools/attach/container.h"

#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "tools/attach/target.h"
#include "tools/monitor/job.h"
#include "tools/system/file.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t inside = 0;

// An fd of the process's namespace, unless it is ours too.
File OtherNamespace(pid_t pid, const char* kind) {
  const std::string theirs = fmt::format("/proc/{}/ns/{}", pid, kind);
  std::error_code error;
  const bool same = fs::read_symlink(theirs, error) ==
                    fs::read_symlink(fmt::format("/proc/self/ns/{}", kind), error);
  return same ? File() : File(theirs);
}

bool Enter(const File& space) { return !space.ok() || setns(space.fd(), 0) == 0; }

[[noreturn]] void Accompany(pid_t child) {
  inside = child;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int number) { kill(inside, number); });
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  Job::EndLike(status);
}

// A change of ids clears the signal that a parent's death sends.
void SetFileIds(uid_t user, gid_t group) {
  int signal = 0;
  prctl(PR_GET_PDEATHSIG, &signal);
  setfsgid(group);
  setfsuid(user);
  prctl(PR_SET_PDEATHSIG, signal);
}

}  // namespace

absl::StatusOr<pid_t> JoinContainerOf(pid_t pid) {
  std::array spaces = {OtherNamespace(pid, "ipc"), OtherNamespace(pid, "uts"),
                       OtherNamespace(pid, "pid"), File()};
  if (std::ranges::none_of(spaces, &File::ok)) return pid;
  spaces.back() = OtherNamespace(pid, "mnt");
  const auto inner = spaces[2].ok() ? static_cast<pid_t>(ProcStatus(pid).Number("NSpid", -1)) : pid;
  const std::string remedy = fmt::format(
      "use sudo, or run `gputrace attach {}` inside the container, as with `docker exec`", inner);
  std::error_code error;
  const fs::path own_folder = fs::current_path(error);
  const bool shared =
      fs::equivalent(".", fmt::format("/proc/{}/root{}", pid, own_folder.native()), error);
  const File their_folder(fmt::format("/proc/{}/cwd", pid), O_PATH | O_DIRECTORY);

  // A container without root is open to its owner, by way of its user namespace.
  const File user = OtherNamespace(pid, "user");
  if (!std::ranges::all_of(spaces, Enter) &&
      !(user.ok() && Enter(user) && std::ranges::all_of(spaces, Enter))) {
    return Refusal(
        pid, fmt::format("it is in a container that cannot be entered ({})", std::strerror(errno)),
        remedy);
  }
  if ((shared ? chdir(own_folder.c_str()) : fchdir(their_folder.fd())) != 0)
    return Refusal(pid, "its working folder cannot be entered", remedy);
  const pid_t child = fork();
  if (child < 0) return Refusal(pid, "its container takes no new process", remedy);
  if (child > 0) Accompany(child);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (fs::read_symlink("/proc/self", error) != std::to_string(getpid()))
    return Refusal(pid, "its container has no /proc of its own", "mount one there");
  return inner;
}

AsOwnerOf::AsOwnerOf(pid_t pid) {
  const ProcStatus status(pid);
  if (geteuid() == 0 && status.exists())
    SetFileIds(status.Number("Uid", -1), status.Number("Gid", -1));
}

AsOwnerOf::~AsOwnerOf() { SetFileIds(geteuid(), getegid()); }

}  // namespace gputrace
