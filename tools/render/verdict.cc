#include "tools/render/verdict.h"

#include <array>
#include <csignal>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/blame.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// "python (rank 1, pid 7) was killed by SIGTERM after 2 s"
std::string EndOfProcess(const Report& report, ProcessId id, bool with_exception) {
  const ProcessRow& process = report.processes[id];
  const Ending& ending = process.ending;
  const bool several_hosts = std::ranges::any_of(
      report.processes, [&](const ProcessRow& other) { return other.host != process.host; });
  const bool running = ending.how == Ending::How::kRunning;
  std::string how = running && report.stretch ? "was still running" : Describe(ending);
  if (process.exception && with_exception) how = "failed with " + Describe(*process.exception);
  if (process.last_place && process.last_place->still == 0 &&
      (with_exception || !process.exception))
    how += " at " + Where(process.last_place->site);
  return fmt::format("{} ({}pid {}{}) {} after {}",
                     process.command.empty() ? "a process" : BaseName(process.command[0]),
                     process.rank ? fmt::format("rank {}, ", *process.rank) : "", process.pid,
                     several_hosts ? " on " + process.host : "", how,
                     Duration(running ? report.duration : ending.time));
}

// The first to fail, or else the nearest above it that can say where. A launcher's own exception
// only tells of its rank's.
std::optional<ProcessId> TellerOf(const Report& report) {
  if (!report.end.leader) return std::nullopt;
  const ProcessId first = report.end.first.value_or(*report.end.leader);
  for (std::optional<ProcessId> id = first; id; id = report.processes[*id].parent) {
    const ProcessRow& process = report.processes[*id];
    if (process.rank != report.processes[first].rank) break;
    if (process.exception || (*id == first && process.last_place)) return id;
  }
  return std::nullopt;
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
  if (const auto teller = TellerOf(report); everything && teller &&
                                            report.end.state == JobEnd::State::kFailed &&
                                            report.processes[*teller].exception)
    return fmt::format("Nothing ran out{}.", ReachOf(report));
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
  const auto& [state, leader, first, later_ranks] = report.end;
  if (!leader) return "No process was traced, so nothing is known of the job.";
  const ProcessId earliest = first.value_or(*leader);
  const ProcessRow& failed = report.processes[earliest];
  const auto teller = TellerOf(report);
  if (failed.exception && !first && !failed.rank && state == JobEnd::State::kFailed) {
    return fmt::format("The job ended with {}{}.", Describe(*failed.exception),
                       failed.last_place ? " at " + Where(failed.last_place->site) : "");
  }
  std::string text = fmt::format("{}: {}.", kStates.at(static_cast<size_t>(state)),
                                 EndOfProcess(report, earliest, true));
  if (failed.last_place && failed.last_place->still != 0) {
    text += fmt::format(" It had been at {} for {}.", Where(failed.last_place->site),
                        Duration(failed.last_place->still));
  }
  const bool faulted = failed.ending.how == Ending::How::kSignalled &&
                       (failed.ending.code == SIGSEGV || failed.ending.code == SIGILL ||
                        failed.ending.code == SIGFPE);
  if (faulted && !failed.last_place && !failed.python.empty())
    text += " With PYTHONFAULTHANDLER=1 the report has the line.";
  if (teller && teller != earliest)
    text += fmt::format(" Then {}.", EndOfProcess(report, *teller, true));
  if (!later_ranks.empty())
    text += fmt::format(" {} only followed it.", Capitalised(Ranks(later_ranks)));
  const Ending& above = report.processes[*leader].ending;
  if (first && teller != leader)
    text +=
        fmt::format(" {}{}.", above.over() ? "Then " : "", EndOfProcess(report, *leader, false));
  return text;
}

const LastPlace* PlaceOfEnd(const Report& report) {
  const auto teller = TellerOf(report);
  return teller && report.processes[*teller].last_place ? &*report.processes[*teller].last_place
                                                        : nullptr;
}

std::string LeadOf(const Report& report) {
  // Stray processes follow from the end, and do not explain it.
  const bool explained =
      report.errors_elsewhere != 0 ||
      std::ranges::any_of(report.findings, [](const Finding& finding) {
        return finding.severity == Severity::kError && !finding.Is(kinds::kStrayProcess);
      });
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
