#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/repeat.h"
#include "tools/cli/traced_run.h"
#include "tools/cli/under_launcher.h"
#include "tools/monitor/job.h"
#include "tools/read/setting.h"
#include "tools/system/proc.h"
#include "trace_format/mailbox.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// If stderr is closed, our trace file could get its number, and the report would overwrite it. The
// job still finds them closed.
void ReserveStandardFds() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

int Run(CommandLine& line) {
  std::vector<std::string> command;
  std::string folder;
  uint64_t repeats = 0;
  ReportOptions options;
  line.Job("COMMAND", command, "The job's command and its arguments");
  AddRunsFolder(line, folder);
  line.Count("--repeat", repeats, "Run up to N times, until there is a finding");
  bool quiet = false;
  LiveOptions live;
  line.Flag("--no-live", quiet, "Print no findings while the job runs");
  line.Text("--on-finding", "COMMAND", live.command,
            "Run it for each finding while the job runs, with its JSON on stdin");
  AddFindingOptions(line, options);
  line.Check([&] { return RequireFileForPage(options); });
  if (const auto status = line.Parse()) return *status;
  if (command.empty()) return Fail("run needs a command, as in `gputrace run -- python train.py`.");

  ReserveStandardFds();
  // Each task would stop by itself, and delete the runs of the others.
  if (repeats != 0 && IsOneOfMany()) {
    return Fail(
        "--repeat cannot keep a launcher's tasks in step; put it outside, as in "
        "`gputrace run --repeat 20 -- torchrun ...`.");
  }
  const auto library = LibraryPath();
  if (!library.ok()) return Fail(library.status());
  if (library->find_first_of(" :") != std::string::npos) {
    return Fail(fmt::format(
        "LD_PRELOAD cannot name {}, whose path has a space or a colon; install gputrace elsewhere.",
        *library));
  }
  const bool chose = !folder.empty() || !Setting(format::kDirVariable).empty();
  const fs::path run = fs::path(folder.empty() ? RunsFolder() : folder) / RunName();
  unsetenv(format::kStartVariable);
  setenv("LD_PRELOAD", WithPreload(*library).c_str(), 1);
  // A program may be reading the report's JSON from stderr.
  live.print = !quiet && (options.format == "text" || !options.output.empty());
  live.style = StyleFor({.colour = options.colour}, STDERR_FILENO);
  live.suppressions = options.suppressions;
  if (repeats != 0 || options.fail_on) Job::SetStatusAfterCrash(kBadUsage);
  if (repeats != 0) return Repeat(command, run, chose, repeats, std::move(options), live);

  const uint64_t start = MonotonicNow();
  const RunOutcome outcome = TraceRun(command, run, chose, live);
  if (outcome.not_started != 0) return outcome.not_started;
  int verdict = kBadUsage;
  try {
    verdict = ReportAfterRun(outcome, start, options);
  } catch (const std::exception& trouble) {
    Fail(trouble.what());
  }
  if (outcome.wait_status == 0 && options.fail_on) return verdict;
  Job::EndLike(outcome.wait_status);
}

}  // namespace

std::string RunsFolder() {
  return Setting(format::kDirVariable).empty() ? format::kDefaultDir
                                               : Setting(format::kDirVariable);
}

const Command kRunCommand = {
    "run", "Trace a command, then print the report on stderr", "-- COMMAND...",
    "gputrace run -- python train.py\n"
    "gputrace run -o /scratch/traces -- torchrun --nproc-per-node 8 train.py\n"
    "gputrace run --repeat 20 -- python flaky.py",
    Run};

}  // namespace gputrace
