#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <sstream>
#include <thread>
#include <utility>

#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/cli/screen.h"
#include "tools/live/follower.h"
#include "tools/render/render.h"
#include "tools/views/live_view.h"

namespace gputrace {
namespace {

// The job needs the cores more, so frames get at most a fifth of one.
constexpr int kRestPerFrame = 4;
constexpr double kUsualInterval = 2;
constexpr double kLeastInterval = 0.01;
constexpr size_t kLinesWithoutScreen = 40;

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

absl::StatusOr<std::unique_ptr<Analysis>> NextOf(Follower& follower, const ReportOptions& options) {
  const auto trace = Open(options);
  if (!trace.ok()) return trace.status();
  Ledger ledger = follower.Next(*trace, options.all);
  if (ledger.processes.empty()) return Analysis::Of(options);  // Which says why.
  return std::make_unique<Analysis>(options, follower.trace(), std::move(ledger));
}

int Follow(ReportOptions options, double interval, bool once) {
  const bool json = options.format == "json";
  options.progress = false;
  std::optional<Screen> screen;
  Follower follower;
  for (bool first = true, ended = false;;) {
    const double cpu_before = CpuSeconds();
    options.await_monitor = ended;
    const auto analysis = once || ended ? Analysis::Of(options) : NextOf(follower, options);
    if (!analysis.ok()) {
      screen.reset();
      return Fail(analysis.status());
    }
    const Report report = (*analysis)->BuildReport();
    const LiveView view = ViewOf(Blame((*analysis)->ledger(), (*analysis)->names()));
    options.traces = report.traces;  // A newer run in the same folder is another job.
    if (!view.running && !std::exchange(ended, true)) continue;  // With the monitor's last look.
    const bool last = once || !view.running;
    if (last) screen.reset();
    if (first && !last && !json && Screen::Available()) screen.emplace();

    const TextStyle style = StyleFor(options, STDOUT_FILENO);  // The window may have changed.
    std::ostringstream frame;
    if (json) {
      RenderJson(view, report, frame);
    } else if (view.running) {
      RenderText(view, report, style, screen ? Screen::Lines() : kLinesWithoutScreen, frame);
    } else {
      RenderText(report, (*analysis)->names(), style, frame);
    }
    if (screen) {
      Screen::Draw(frame.str());
    } else {
      const auto write = [&](std::ostream& out) {
        out << (first || json ? "" : "\n") << frame.str();
      };
      if (const int status = WriteTo(options, STDOUT_FILENO, write); status != 0 || last)
        return status;
    }
    first = ended = false;
    const double rest = std::max(interval, kRestPerFrame * (CpuSeconds() - cpu_before));
    std::this_thread::sleep_for(std::chrono::duration<double>(rest));
  }
}

int Watch(CommandLine& line) {
  ReportOptions options;
  std::optional<double> interval;
  bool once = false;
  AddTraces(line, options);
  AddFormat(line, options);
  AddColour(line, options);
  line.Seconds("--interval", kLeastInterval, interval, "Seconds between frames (default: 2)");
  line.Flag("--once", once, "Print one frame, and end");
  line.Flag("--all", options.all, "List every process and site");
  if (const auto status = line.Parse()) return *status;
  return Follow(options, interval.value_or(kUsualInterval), once);
}

}  // namespace

const Command kWatchCommand = {"watch", "A live view of a running job", "[TRACE...]",
                               "gputrace watch\n"
                               "gputrace watch --interval 60 --format json >> frames.jsonl",
                               Watch};

}  // namespace gputrace
