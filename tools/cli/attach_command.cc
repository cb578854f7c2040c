#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "absl/strings/numbers.h"
#include "tools/attach/attachment.h"
#include "tools/attach/container.h"
#include "tools/attach/target.h"
#include "tools/cli/commands.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

struct AttachOptions {
  pid_t pid = 0;
  std::string folder;
  std::optional<double> duration;  // In seconds.
  bool children = false;
};

constexpr std::array kEndings = {SIGINT, SIGTERM, SIGHUP, SIGALRM};

std::atomic<bool> ended;

void EndOnSignals() {
  struct sigaction end = {};
  end.sa_handler = [](int) { ended.store(true); };
  for (const int signal : kEndings) sigaction(signal, &end, nullptr);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

// Returns how the user is told of it.
std::string EndAfter(std::optional<double> seconds) {
  if (!seconds) return "until Ctrl-C";
  const auto micros = std::max<int64_t>(static_cast<int64_t>(*seconds * 1e6), 1);
  const itimerval timer = {.it_value = {micros / 1'000'000, micros % 1'000'000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
  return fmt::format("for {:g} s", *seconds);
}

int ReportOn(const std::filesystem::path& run, ReportOptions options) {
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  std::error_code error;
  const std::filesystem::path near = run.lexically_proximate(std::filesystem::current_path(error));
  options.traces = {near.native().starts_with("..") ? run.string() : near.string()};
  return ReportCommand(options, STDOUT_FILENO);
}

// Its trace is whole, and is neither ours to begin nor to end.
int Observe(pid_t pid, const std::filesystem::path& run, const AttachOptions& attach,
            const ReportOptions& options) {
  constexpr useconds_t kPoll = 100'000;
  Say(fmt::format("pid {} has been recording into {} since it began, and will go on. Waiting {}.",
                  pid, run.string(), EndAfter(attach.duration)));
  while (!ended.load() && !StateOf(pid).value_or(ProcessState{.dead = true}).dead) usleep(kPoll);
  return ReportOn(run, options);
}

void RaiseFdLimit() {
  rlimit fds = {};  // The monitor takes one for each process.
  getrlimit(RLIMIT_NOFILE, &fds);
  fds.rlim_cur = fds.rlim_max;
  setrlimit(RLIMIT_NOFILE, &fds);
}

int AttachTo(const AttachOptions& attach, const ReportOptions& options) {
  const auto library = LibraryPath();
  if (!library.ok()) return Fail(library.status());
  if (const absl::Status fit = CheckTarget(attach.pid); !fit.ok()) return Fail(fit);
  const auto pid = JoinContainerOf(attach.pid);
  if (!pid.ok()) return Fail(pid.status());
  if (*pid != attach.pid)
    Say(fmt::format("pid {} is pid {} of a container; paths and pids are as seen there.",
                    attach.pid, *pid));
  EndOnSignals();
  if (const auto run = RunRecordedBy(*pid)) return Observe(*pid, *run, attach, options);

  RaiseFdLimit();
  Attachment attachment(*library, ended);
  const absl::Status begun =
      attachment.Begin(*pid, attach.folder.empty() ? RunsFolder() : attach.folder);
  if (!begun.ok()) return Fail(begun);
  if (attach.children) {
    for (const absl::Status& refusal : attachment.AddChildren(*pid)) Fail(refusal);
  }
  const size_t children = attachment.processes() - 1;
  Say(fmt::format("attached to pid {}{}; recording into {} {}.", *pid,
                  children == 0 ? "" : fmt::format(" and {} under it", children),
                  attachment.run().string(), EndAfter(attach.duration)));
  size_t refused = 0;
  while (!ended.load() && attachment.Busy()) {
    for (const absl::Status& refusal : attachment.Step()) {
      Fail(refusal);
      ++refused;
    }
  }
  attachment.End();
  if (attachment.HasRecords()) return ReportOn(attachment.run(), options);
  if (refused != 0) return kBadUsage;
  return Fail(fmt::format(
      "nothing was recorded: pid {} made no hooked call, and it takes one to arm it.", *pid));
}

int Attach(CommandLine& line) {
  AttachOptions attach;
  ReportOptions options;
  std::vector<std::string> pids;
  line.Operands("PID", pids, "The process");
  AddRunsFolder(line, attach.folder);
  line.Seconds("--duration", 0, attach.duration, "Seconds to record (default: until Ctrl-C)");
  line.Flag("--children", attach.children, "Also the descendants that it has now");
  AddFindingOptions(line, options);
  line.Check([&] { return RequireFileForPage(options); });
  if (const auto status = line.Parse()) return *status;
  if (pids.size() != 1 || !absl::SimpleAtoi(pids[0], &attach.pid))
    return Fail("attach needs the id of one process, as in `gputrace attach 4211`.");
  return AttachTo(attach, options);
}

}  // namespace

const Command kAttachCommand = {"attach", "Trace a process that is already running", "PID",
                                "gputrace attach 4211\n"
                                "gputrace attach 4211 --children --duration 60",
                                Attach};

}  // namespace gputrace
