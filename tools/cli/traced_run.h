// One run of a job under the library, with this process as its monitor.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/live/live_options.h"

namespace gputrace {

struct RunOutcome {
  int not_started = 0;  // The exit status to give if the job could not start; that has been said.
  int wait_status = 0;
  bool interrupted = false;      // It was asked to stop, by the terminal or through this process.
  bool joined = false;           // The run had a monitor already.
  std::filesystem::path folder;  // Where the run is now. A later one may have moved it aside.
};

// `folder` is the run's own folder, in a folder of runs that the user `chose` or in the default
// one. This process is left fit to start the job again.
RunOutcome TraceRun(const std::vector<std::string>& command, const std::filesystem::path& folder,
                    bool chose, const LiveOptions& live);

}  // namespace gputrace
