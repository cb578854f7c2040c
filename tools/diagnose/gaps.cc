// What a report cannot vouch for.
#include <cstring>
#include <functional>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/heap_subjects.h"
#include "tools/diagnose/job_end.h"
#include "tools/diagnose/mistyped_settings.h"
#include "tools/diagnose/nccl/missing_ranks.h"
#include "tools/words/wording.h"
#include "trace_format/budget.h"

namespace gputrace {
namespace {

constexpr size_t kProgramsListed = 3;

std::string WhyNoMonitor(const Monitoring& place) {
  switch (place.absence.value_or(format::Absence::kFailed)) {
    case format::Absence::kTurnedOff:
      return "GPUTRACE_MONITOR turned it off";
    case format::Absence::kReaper:
      return "pid 1 and subreapers start none; use `gputrace run`";
    case format::Absence::kNotFound:
      return "the gputrace command is not beside the library; use `gputrace run`";
    case format::Absence::kFailed:
      break;
  }
  return place.absence ? "it could not be started; use `gputrace run`"
                       : "the trace has no file of one";
}

// One sentence for the first process that `describe` has something to say of, counting the rest.
void AddForProcesses(const Blame& blame, std::vector<std::string>& gaps,
                     const std::function<std::string(const Process&)>& describe) {
  std::string first;
  uint64_t others = 0;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const std::string text = describe(blame.process(id));
    if (text.empty()) continue;
    others += first.empty() ? 0 : 1;
    if (first.empty()) first = fmt::format("{}: {}.", blame.Who(id), text);
  }
  if (others > 0) first += fmt::format(" Likewise in {}.", Count(others, "other process"));
  if (!first.empty()) gaps.push_back(first);
}

void AddProcessGaps(const Blame& blame, std::vector<std::string>& gaps) {
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (!p.began_mid_life) return std::string();
    return fmt::format(
        "of what it held before {} only fds, shared memory and mapped files are known, and not "
        "where they came from",
        p.attach && p.attach->way == format::AttachWay::kResumed ? "recording began anew"
                                                                 : "the attach");
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    return p.attach && p.attach->driver_missed != 0
               ? "libraries that had already looked up the CUDA driver reach it unseen, so their "
                 "memory counts as not traced (GPUTRACE_START=dormant covers them)"
               : "";
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (p.stop_error == 0) return std::string();
    if (p.stop == format::Stop::kTruncated) {
      return fmt::format(
          "its trace was truncated while it ran and {} of it was lost, so its leaks until then are "
          "not judged",
          Bytes(p.damaged_bytes));
    }
    if (p.stop == format::Stop::kSandboxed) {
      return std::string(
          "recording stopped at its seccomp filter, which forbids calls that recording takes; the "
          "programs that it ran after that were not traced");
    }
    const std::string_view why = format::WhyOverBudget(p.stop);
    return fmt::format("recording stopped early ({}), and at least {} lost",
                       why.empty() ? std::strerror(p.stop_error) : why,
                       Count(p.lost_records, "record") + (p.lost_records == 1 ? " was" : " were"));
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (p.lost_records == 0 || p.stop_error != 0) return std::string();
    return fmt::format("{} could not be written, so its leaks are not judged",
                       Count(p.lost_records, "record"));
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (p.damaged_bytes == 0 || p.stop == format::Stop::kTruncated) return std::string();
    return fmt::format(
        "its trace is damaged and {} of it was lost, so its counts may be off and its leaks are "
        "not judged",
        Bytes(p.damaged_bytes));
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    return p.torn_bytes == 0
               ? ""
               : fmt::format("its trace is cut short, and up to {} was lost from the end",
                             Bytes(p.torn_bytes));
  });
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (p.python_version == 0 || p.python_supported) return std::string();
    return fmt::format("this build of Python {} is not supported, so its stacks are native only",
                       PythonVersion(p.python_version));
  });
  if (EndOfJob(blame.ledger()).state != JobEnd::State::kWell) {
    AddForProcesses(blame, gaps, [](const Process& p) {
      const bool unread = !p.stalls.latest.empty() && !p.stalls.latest.back().gap.empty();
      return unread ? "it stood still, and not all of where is known: " + p.stalls.latest.back().gap
                    : "";
    });
  }
  AddForProcesses(blame, gaps, [](const Process& p) {
    if (p.untraced_fds == 0) return std::string();
    return fmt::format("{} in /proc came from calls that the hooks cannot see{}",
                       Count(p.untraced_fds, "untraced fd"),
                       p.untraced_example.empty() ? "" : ", such as " + p.untraced_example);
  });
  if (blame.ledger().end == blame.ledger().stretch.to) return;
  AddForProcesses(blame, gaps, [](const Process& p) {
    return p.ending.how == Ending::How::kRunning
               ? "still running, so this report is of its trace so far"
               : "";
  });
}

}  // namespace

std::vector<std::string> FindGaps(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  std::vector<std::string> gaps = MissingRanks(ledger);
  AddProcessGaps(blame, gaps);
  std::ranges::move(HeapGaps(blame), std::back_inserter(gaps));
  const bool running = std::ranges::any_of(
      ledger.processes, [](const Process& p) { return p.ending.how == Ending::How::kRunning; });
  std::set<std::string> of_monitors;
  for (const Monitoring& place : ledger.monitors) {
    if (place.nvml_trouble) {
      of_monitors.insert(fmt::format(
          "NVML {}, so who else is on the GPUs may not be known.",
          *place.nvml_trouble == 0 ? "hung"
                                   : fmt::format("failed with status {}", *place.nvml_trouble)));
    }
    if (!place.started) {
      of_monitors.insert(
          fmt::format("No monitor ({}): untraced fds, other jobs' files in /dev/shm and memory use "
                      "are not known, nor are hangs and exceptions.",
                      WhyNoMonitor(place)));
    } else if (!place.finished && !running) {
      of_monitors.insert(
          "The monitor did not see the job to its end: it was probably killed with it.");
    }
  }
  gaps.insert(gaps.end(), of_monitors.begin(), of_monitors.end());
  if (ledger.damaged_monitor_bytes != 0) {
    gaps.push_back(fmt::format("The monitor's trace is damaged, and {} of it was lost.",
                               Bytes(ledger.damaged_monitor_bytes)));
  }
  if (ledger.unknown_records != 0) {
    gaps.push_back(fmt::format(
        "Skipped {} of a type that this gputrace does not know; a newer one reads more.",
        Count(ledger.unknown_records, "record")));
  }
  const bool out_of_room = std::ranges::any_of(
      ledger.processes, [](const Process& p) { return !format::WhyOverBudget(p.stop).empty(); });
  if (out_of_room)
    gaps.emplace_back("Any process that began while the trace had no room is missing.");
  if (!ledger.untraced_programs.empty()) {
    std::string names;
    size_t listed = 0;
    for (const auto& [program, runs] : ledger.untraced_programs) {
      if (++listed > kProgramsListed) break;
      names += (names.empty() ? "" : ", ") + (program.empty() ? "a program" : program);
    }
    gaps.push_back(fmt::format(
        "The job ran {}{} untraced: {}static or setuid, or started without LD_PRELOAD.", names,
        listed > kProgramsListed ? " and more" : "", out_of_room ? "for lack of room, or " : ""));
  }
  AddNcclGaps(blame, gaps);
  std::set<std::string> mistyped;
  for (const Process& process : ledger.processes) {
    for (std::string& sentence : MistypedSettings(process.environment))
      mistyped.insert(std::move(sentence));
  }
  gaps.insert(gaps.end(), mistyped.begin(), mistyped.end());
  return gaps;
}

}  // namespace gputrace
