#include "tools/cli/under_launcher.h"

#include <sys/file.h>

#include "spdlog/fmt/fmt.h"
#include "tools/spool/spool.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"
#include "trace_format/launch.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

std::string_view Variable(const char* name) {
  const char* value = getenv(name);
  return value == nullptr ? "" : value;
}

bool SpansHosts(const format::Launch& launch) {
  if (launch.launcher == format::Launcher::kSlurm) return Variable("SLURM_STEP_NUM_NODES") != "1";
  const bool mpi = launch.launcher == format::Launcher::kOpenMpi;
  return format::SmallNumber(Variable(mpi ? "OMPI_COMM_WORLD_LOCAL_SIZE" : "LOCAL_WORLD_SIZE")) !=
         launch.size;
}

// The first task to fail reports, since the launcher is about to kill the others. If none has, the
// monitor's does. PLACE.reported holds the time of the last failure's report.
bool IsToReport(const fs::path& run, const RunOutcome& outcome, uint64_t start) {
  const bool failed = outcome.wait_status != 0;
  if (!failed && outcome.joined) return false;
  format::FileName name;
  format::AppendPlace(name, OwnHeader(format::Writer::kMonitor));
  const File mark(run / (name << ".reported").view(), O_RDWR | O_NOFOLLOW | (failed ? O_CREAT : 0));
  flock(mark.fd(), LOCK_EX);
  if (strtoull(mark.Read(0, 32).c_str(), nullptr, 10) > start) return false;
  if (failed) mark.Write(0, fmt::format("{}\n", MonotonicNow()));
  return true;
}

}  // namespace

bool IsOneOfMany() {
  const auto launch = format::LaunchOf(Variable);
  return launch && launch->size > 1;
}

std::string OwnHost() { return std::string(format::HostOf(OwnHeader(format::Writer::kMonitor))); }

std::string RunName() {
  format::FileName name;
  if (format::ChooseRunName(name, OwnHeader(format::Writer::kMonitor), Variable)) {
    format::FileName named;
    format::AppendNamed(named, name.view(), Variable);
    setenv(format::kNamedVariable, named.c_str(), 1);
  }
  return std::string(name.view());
}

int ReportAfterRun(const RunOutcome& outcome, uint64_t start, ReportOptions options) {
  const fs::path& run = outcome.folder;
  // Reading the run would hang as well, and the job's status would never be passed on.
  if (Spool::Stalled()) return kBadUsage;
  // A check that could not be made must not pass.
  if (std::error_code error; !options.fail_on && !fs::is_directory(run, error)) return 0;
  options.traces = {run.string()};
  const auto launch = format::LaunchOf(Variable);
  if (!launch || launch->size <= 1) return ReportCommand(options, STDERR_FILENO);
  if (!IsToReport(run, outcome, start)) return 0;
  options.host = OwnHost();
  const int status = ReportCommand(options, STDERR_FILENO);
  if (SpansHosts(*launch)) {
    Say(fmt::format("that was {} alone. `gputrace report` joins the folders or packs of all hosts.",
                    options.host));
  }
  return status;
}

}  // namespace gputrace
