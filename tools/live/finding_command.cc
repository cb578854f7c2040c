#include "tools/live/finding_command.h"

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/read/setting.h"
#include "tools/system/file.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

void StopTracingChildren() {
  std::vector<std::string> preloads = absl::StrSplit(Setting("LD_PRELOAD"), absl::ByAnyChar(": "));
  std::erase_if(preloads, [](const std::string& path) { return path.ends_with("libgputrace.so"); });
  setenv("LD_PRELOAD", absl::StrJoin(preloads, ":").c_str(), 1);
}

}  // namespace

void SayLive(std::string_view message) {
  const std::string line = fmt::format("gputrace: {}\n", Printable(message));
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

void FindingCommand::Start(std::string_view input) {
  const File given(static_cast<int>(syscall(SYS_memfd_create, "finding", MFD_CLOEXEC)));
  given.Write(0, input);
  File log(Log(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  if (!log.ok()) log = File("/dev/null", O_WRONLY);
  StopTracingChildren();
  setenv("GPUTRACE_JOB_PID", std::to_string(options_.job).c_str(), 1);

  const pid_t pid = fork();
  if (pid == 0) {
    setsid();
    dup2(given.fd(), STDIN_FILENO);
    dup2(log.fd(), STDOUT_FILENO);
    dup2(log.fd(), STDERR_FILENO);
    const sigset_t none = {};
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execl("/bin/sh", "sh", "-c", options_.command.c_str(), nullptr);
    _exit(127);
  }
  if (pid < 0)
    return SayLive(
        fmt::format("cannot run the command of --on-finding: {}.", std::strerror(errno)));
  running_.insert(pid);
}

void FindingCommand::Reap() {
  std::erase_if(running_, [&](pid_t pid) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG) == 0) return false;
    if (status == 0) return true;
    SayLive(
        fmt::format("the command of --on-finding {}; see {}.", HowItEnded(status), Log().string()));
    return true;
  });
}

}  // namespace gputrace
