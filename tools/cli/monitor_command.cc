#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/live/live_watch.h"
#include "tools/live/metrics_file.h"
#include "tools/monitor/monitor.h"

namespace gputrace {
namespace {

int MonitorRun(CommandLine& line) {
  std::vector<std::string> runs;
  line.Operands("RUN", runs, "The run to watch. The library starts this command");
  if (const auto status = line.Parse()) return *status;
  if (runs.size() != 1) return Fail("monitor needs the folder of one run.");
  std::optional<LiveWatch> live;  // Its fds must wait until the monitor has closed the job's.
  const LiveOptions options = {.run = runs[0], .metrics = MetricsFileOf(runs[0])};
  const auto beside = [&](Monitor& monitor, bool ended) {
    if (!live) live.emplace(options);
    ended ? live->Finish(monitor) : live->Step(monitor);
  };
  _exit(RunDetachedMonitor(runs[0], beside));  // NVML's exit handlers may hang too.
}

}  // namespace

const Command kMonitorCommand = {"monitor", nullptr, "RUN", nullptr, MonitorRun};

}  // namespace gputrace
