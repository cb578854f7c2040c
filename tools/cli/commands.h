// The commands, each defined in a file of its own, and what they share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tools/cli/command_line.h"
#include "tools/cli/report_options.h"

namespace gputrace {

extern const Command kRunCommand, kAttachCommand, kLibCommand, kMonitorCommand;
extern const Command kReportCommand, kLeaksCommand, kFdsCommand, kShmCommand, kOomCommand,
    kNcclCommand, kCallsCommand;
extern const Command kWatchCommand, kKeepersCommand, kStacksCommand, kDiffCommand, kDumpCommand;
extern const Command kPackCommand, kExportCommand, kFoldCommand, kDoctorCommand, kMetricsCommand;

inline constexpr int kThresholdMet = 1;
inline constexpr int kBadUsage = 2;

// Writes to `options.output`, or else to the fd `fallback`. Returns the exit status.
int ReportCommand(const ReportOptions& options, int fallback);

absl::StatusOr<std::string> LibraryPath();

// $LD_PRELOAD with the library added.
std::string WithPreload(const std::string& library);

// $GPUTRACE_DIR, or the default.
std::string RunsFolder();

// Prints the message on stderr, as gputrace's.
void Say(std::string_view message);

// Says it, and returns kBadUsage.
int Fail(std::string_view message);
int Fail(const absl::Status& problem);

}  // namespace gputrace
