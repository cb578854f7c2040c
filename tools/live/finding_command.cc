#include "tools/live/finding_command.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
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
  const File given(memfd_create("finding", MFD_CLOEXEC));
  given.Write(0, input);
  File log(Log(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  if (!log.ok()) log = File("/dev/null", O_WRONLY);
  StopTracingChildren();
  setenv("GPUTRACE_JOB_PID", std::to_string(options_.job).c_str(), 1);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, given.fd(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, log.fd(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, log.fd(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);  // With an empty signal mask.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  const std::array<const char*, 4> words = {"sh", "-c", options_.command.c_str(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/bin/sh", &files, &attributes,
                                const_cast<char* const*>(words.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    return SayLive(
        fmt::format("cannot run the command of --on-finding: {}.", std::strerror(error)));
  running_.insert(pid);
}

void FindingCommand::Reap() {
  std::erase_if(running_, [&](pid_t pid) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG) == 0) return false;
    if (status == 0) return true;
    const Ending ending = WIFSIGNALED(status) ? Ending{Ending::How::kSignalled, WTERMSIG(status)}
                                              : Ending{Ending::How::kExited, WEXITSTATUS(status)};
    SayLive(
        fmt::format("the command of --on-finding {}; see {}.", Describe(ending), Log().string()));
    return true;
  });
}

}  // namespace gputrace
