#include "tools/cli/repeat.h"

#include <sys/wait.h>
#include <unistd.h>

#include <utility>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/traced_run.h"
#include "tools/monitor/job.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// Runs get deleted, so none may share its folder with an earlier one.
fs::path UnusedFolder(const fs::path& stem, uint64_t& number) {
  for (std::error_code error;;) {
    fs::path folder = fmt::format("{}-{}", stem.string(), ++number);
    if (!fs::exists(folder, error)) return folder;
  }
}

void Replace(fs::path& kept, const fs::path& newer) {
  std::error_code error;
  if (const fs::path old = std::exchange(kept, newer); !old.empty()) fs::remove_all(old, error);
}

}  // namespace

int Repeat(const std::vector<std::string>& command, const fs::path& stem, bool chose,
           uint64_t repeats, ReportOptions options, const LiveOptions& live) {
  fs::path good;
  fs::path failed;  // The latest run that failed with no finding: not good, and maybe worth a look.
  int last_failure = 0;
  uint64_t number = 0;
  uint64_t done = 0;
  bool found = false;
  RunOutcome outcome;
  while (done < repeats && !found && !Job::Interrupted()) {
    const fs::path run = UnusedFolder(stem, number);
    outcome = TraceRun(command, run, chose, live);
    if (outcome.not_started != 0) return outcome.not_started;
    options.traces = {run.string()};
    const auto analysis = Analysis::Of(options);
    if (!analysis.ok()) return Fail(analysis.status());
    found = Meets((*analysis)->BuildReport(), options.fail_on.value_or(Severity::kWarning));
    Say(fmt::format("run {} of {} {}, with {} finding.", ++done, repeats,
                    HowItEnded(outcome.wait_status), found ? "a" : "no"));
    if (found || outcome.interrupted) break;
    Replace(outcome.wait_status == 0 ? good : failed, run);
    if (outcome.wait_status != 0) last_failure = outcome.wait_status;
  }

  const int verdict = ReportCommand(options, STDERR_FILENO);
  if (!failed.empty())
    Say(fmt::format("kept a run that failed with no finding: {}", failed.string()));
  if (found && !good.empty()) {
    Say(fmt::format("compare it with a good run: gputrace diff {} {}", good.string(),
                    options.traces[0]));
  } else if (found) {
    Say("no good run came before it, so there is none to compare it with.");
  }
  if (outcome.wait_status != 0) Job::EndLike(outcome.wait_status);
  if (!found && last_failure != 0) Job::EndLike(last_failure);
  return verdict == 0 && found ? kThresholdMet : verdict;
}

}  // namespace gputrace
