#include "tools/render/verdict.h"

#include <array>

#include "spdlog/fmt/fmt.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// "python (rank 1, pid 7) was killed by SIGTERM after 2 s"
std::string EndOfProcess(const Report& report, ProcessId id) {
  const ProcessRow& process = report.processes[id];
  const Ending& ending = process.ending;
  const bool several_hosts = std::ranges::any_of(
      report.processes, [&](const ProcessRow& other) { return other.host != process.host; });
  const bool running = ending.how == Ending::How::kRunning;
  const std::string how = running && report.stretch ? "was still running" : Describe(ending);
  return fmt::format("{} ({}pid {}{}) {} after {}",
                     process.command.empty() ? "a process" : BaseName(process.command[0]),
                     process.rank ? fmt::format("rank {}, ", *process.rank) : "", process.pid,
                     several_hosts ? " on " + process.host : "", how,
                     Duration(running ? report.duration : ending.time));
}

// The words that narrow a claim to what the trace has. Empty if it has the whole job.
std::string_view ReachOf(const Report& report) {
  if (report.stretch) return " in this stretch of the run";
  if (report.end.state == JobEnd::State::kUnfinished) return " so far";
  return !report.gaps.empty() || report.end.state == JobEnd::State::kUnknown ? " in what was traced"
                                                                             : "";
}

std::string ClaimOf(const Report& report) {
  static constexpr std::array kClaims = {"No findings",           "No leaks",
                                         "No findings on fds",    "No findings on shared memory",
                                         "No findings on memory", "No findings on NCCL"};
  if (std::ranges::any_of(report.suppressions, [](const auto& row) { return !row.hidden.empty(); }))
    return "No findings but those that were suppressed.";
  const bool everything = report.subject == Subject::kEverything;
  const std::string claim =
      kClaims.at(static_cast<size_t>(report.subject)) + std::string(ReachOf(report));
  if (everything && report.end.state == JobEnd::State::kFailed)
    return claim + ": gputrace saw no shortage that explains it. The job's own output may.";
  if (!ReachOf(report).empty() || (!everything && report.subject != Subject::kLeaks))
    return claim + ".";
  if (report.too_short) {
    return claim + (everything ? ": nothing ran out. The run was too short to show a slow leak."
                               : " seen, in a run too short to show a slow one.");
  }
  return claim +
         (everything ? ": nothing ran out, and nothing is leaking." : ": nothing kept growing.");
}

}  // namespace

std::string DescribeEnd(const Report& report) {
  static constexpr std::array kStates = {"The job ended well", "The job failed",
                                         "The job had not ended", "How the job ended is not known"};
  const auto& [state, leader, first] = report.end;
  if (!leader) return "No process was traced, so nothing is known of the job.";
  std::string text = fmt::format("{}: {}.", kStates.at(static_cast<size_t>(state)),
                                 EndOfProcess(report, first.value_or(*leader)));
  const Ending& above = report.processes[*leader].ending;
  if (first)
    text += fmt::format(" {}{}.", above.over() ? "Then " : "", EndOfProcess(report, *leader));
  return text;
}

std::string LeadOf(const Report& report) {
  const bool explained =
      report.errors_elsewhere != 0 ||
      std::ranges::count(report.findings, Severity::kError, &Finding::severity) > 0;
  const bool leads = report.end.state == JobEnd::State::kFailed
                         ? !explained
                         : report.end.state != JobEnd::State::kWell && report.findings.empty();
  return leads && report.subject != Subject::kCalls ? DescribeEnd(report) : "";
}

std::string NoFindings(const Report& report) {
  if (report.errors_elsewhere + report.warnings_elsewhere == 0) return ClaimOf(report);
  return fmt::format("{} `gputrace report` has {} on something else.", ClaimOf(report),
                     report.errors_elsewhere != 0 ? Count(report.errors_elsewhere, "error")
                                                  : Count(report.warnings_elsewhere, "warning"));
}

bool IsAllClear(const Report& report) {
  return report.end.state == JobEnd::State::kWell && report.findings.empty() &&
         report.gaps.empty() && report.errors_elsewhere + report.warnings_elsewhere == 0;
}

}  // namespace gputrace
