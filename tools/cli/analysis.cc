#include "tools/cli/analysis.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/progress.h"
#include "tools/read/stretch.h"
#include "tools/replay/replayer.h"
#include "tools/symbolize/library_version.h"
#include "tools/system/proc.h"
#include "tools/views/subjects.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A report that follows its job at once can be ahead of the monitor's last look, and of helpers
// that outlive the job by a moment.
bool AwaitMonitor(const Trace& trace) {
  constexpr uint64_t kPatience = kSecond;
  constexpr useconds_t kPoll = 10'000;
  const auto watching = [&] {
    return std::ranges::any_of(trace.files, [](const TraceFile& file) {
      return file.header.writer == format::Writer::kMonitor &&
             file.header.pid != static_cast<uint32_t>(getpid()) && IsRunning(file.header) == true;
    });
  };
  // One that is only starting has no file yet.
  const bool young = std::ranges::all_of(trace.files, [](const TraceFile& file) {
    return file.header.writer == format::Writer::kProcess && IsRunning(file.header).has_value() &&
           MonotonicNow() < file.header.start_time + 100 * kMillisecond;
  });
  if (young) usleep(10 * kPoll);
  if (!watching()) return young;
  for (const uint64_t start = MonotonicNow(); watching() && MonotonicNow() < start + kPatience;)
    usleep(kPoll);
  return true;
}

// Names the stacks that will be shown, so that the report can say which of them it could not.
void NameStacks(const Report& report, StackNames& names) {
  for (const Finding& finding : report.findings) {
    if (finding.failure) names.FramesOf(finding.failure->stack);
    for (const Holder& holder : finding.holders) names.FramesOf(holder.stack);
    for (const Waiter& waiter : finding.waits) names.FramesOf(waiter.stack);
  }
}

}  // namespace

absl::StatusOr<Trace> Open(const ReportOptions& options) {
  const std::vector<std::string> places =
      options.traces.empty() ? std::vector{RunsFolder()} : options.traces;
  auto trace = OpenTrace(places, options.host);
  return trace.ok() && options.await_monitor && AwaitMonitor(*trace)
             ? OpenTrace(trace->names, options.host)
             : trace;
}

absl::StatusOr<std::unique_ptr<Analysis>> Analysis::Of(const ReportOptions& options) {
  auto trace = Open(options);
  if (!trace.ok()) return trace.status();
  std::optional<Progress> progress;
  // A time that counts from the end takes a pass to find that.
  const bool twice = options.from.starts_with('-') || options.to.starts_with('-');
  if (options.progress) progress.emplace("Reading", *trace, twice ? 2 : 1);
  const auto stretch = ParseStretch(options.from, options.to, *trace);
  if (!stretch.ok()) return stretch.status();
  Ledger ledger = Replay(*trace, {.with_items = options.all,
                                  .is_running = IsRunning,
                                  .stretch = *stretch,
                                  .mark_detail = options.mark_detail,
                                  .on_cache = options.on_cache});
  if (ledger.end < stretch->from) {
    return absl::OutOfRangeError(fmt::format("--from {} is after the end of {}, which lasts {}.",
                                             options.from, trace->names[0], Duration(ledger.end)));
  }
  if (ledger.processes.empty() && ledger.end == stretch->to) {
    return absl::OutOfRangeError(fmt::format("no process had begun by --to {}.", options.to));
  }
  if (ledger.processes.empty()) {
    return absl::NotFoundError(
        fmt::format("{} holds no traced process; a static or setuid program ignores LD_PRELOAD.",
                    trace->names[0]));
  }
  return std::make_unique<Analysis>(options, *std::move(trace), std::move(ledger));
}

Analysis::Analysis(ReportOptions options, Trace trace, Ledger ledger)
    : options_(std::move(options)),
      trace_(std::move(trace)),
      ledger_(std::move(ledger)),
      names_(ledger_.stacks, trace_.saved_names.get()) {}

Report Analysis::BuildReport() {
  std::optional<Progress> progress;
  if (options_.progress) progress.emplace("Naming the lines", trace_, 0);
  Report report =
      gputrace::BuildReport(ledger_, names_, options_.subject, options_.all, options_.suppressions);
  const bool json = options_.format == "json";
  if (json) report.libraries = Libraries();
  if (options_.format != "text" || options_.stacks) NameStacks(report, names_);
  report.traces = trace_.names;
  report.gaps.insert(report.gaps.begin(), trace_.gaps.begin(), trace_.gaps.end());
  report.gaps.insert(report.gaps.end(), names_.gaps().begin(), names_.gaps().end());
  return report;
}

std::vector<LibraryRow> Analysis::Libraries() const {
  std::set<uint32_t> loaded;
  for (const Process& process : ledger_.processes)
    loaded.insert(process.libraries.begin(), process.libraries.end());
  LibraryVersions versions(trace_.saved_names.get());
  std::vector<LibraryRow> rows;
  for (const uint32_t id : loaded) {
    const Library& library = ledger_.stacks.libraries[id];
    rows.push_back({library.path, versions.Of(library), library.build_id});
  }
  return rows;
}

bool Meets(const Report& report, Severity least) {
  return std::ranges::any_of(report.findings,
                             [&](const Finding& finding) { return finding.severity >= least; });
}

pid_t PidOperand(const ReportOptions& options) {
  pid_t pid = 0;
  return options.traces.size() == 1 && absl::SimpleAtoi(options.traces[0], &pid) && pid > 0 ? pid
                                                                                            : 0;
}

}  // namespace gputrace
