#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/monitor/monitor.h"

namespace gputrace {
namespace {

int MonitorRun(CommandLine& line) {
  std::vector<std::string> runs;
  line.Operands("RUN", runs, "The run to watch. The library starts this command");
  if (const auto status = line.Parse()) return *status;
  if (runs.size() != 1) return Fail("monitor needs the folder of one run.");
  _exit(RunDetachedMonitor(runs[0]));  // NVML's exit handlers may hang too.
}

}  // namespace

const Command kMonitorCommand = {"monitor", nullptr, "RUN", nullptr, MonitorRun};

}  // namespace gputrace
