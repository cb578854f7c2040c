// What changes for a command when a launcher starts it as one of many tasks.
#pragma once

#include <cstdint>
#include <string>

#include "tools/cli/commands.h"
#include "tools/cli/traced_run.h"

namespace gputrace {

// Whether this process is one of several ranks or tasks.
bool IsOneOfMany();

std::string OwnHost();

// The name for the run that this process starts or joins. Sets what its children need to know.
std::string RunName();

// The report that follows a job which began at `start`. Of many tasks, those of each host make one
// between them, of that host. Returns the exit status of a report, which is 0 if another makes it.
int ReportAfterRun(const RunOutcome& outcome, uint64_t start, ReportOptions options);

}  // namespace gputrace
