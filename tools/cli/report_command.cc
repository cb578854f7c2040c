#include <unistd.h>

#include "tools/cli/analysis.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/render/html.h"
#include "tools/render/render.h"

namespace gputrace {
namespace {

int ReportOn(Subject subject, CommandLine& line, const char* help_on_all = nullptr) {
  ReportOptions options = {.subject = subject};
  AddTraces(line, options);
  AddFindingOptions(line, options);
  AddStretch(line, options);
  if (help_on_all != nullptr) line.Flag("--all", options.all, help_on_all);
  if (const auto status = line.Parse()) return *status;
  return ReportCommand(options, STDOUT_FILENO);
}

}  // namespace

int ReportCommand(const ReportOptions& options, int fallback) {
  const auto analysis = Analysis::Of(options);
  if (!analysis.ok()) return Fail(analysis.status());
  const Report report = (*analysis)->BuildReport();
  StackNames& names = (*analysis)->names();
  const Overview overview = options.format == "html"
                                ? OverviewOf(Blame((*analysis)->ledger(), names), report)
                                : Overview();
  const int status = WriteTo(options, fallback, [&](std::ostream& out) {
    if (options.format == "json") return RenderJson(report, names, out);
    if (options.format == "html") return RenderHtml(report, overview, names, out);
    RenderText(report, names, StyleFor(options, fallback), out);
  });
  if (status != 0 || !options.fail_on) return status;
  return Meets(report, *options.fail_on) ? kThresholdMet : 0;
}

const Command kReportCommand = {
    "report", "Every finding, worst first", "[TRACE...]",
    "gputrace report\n"
    "gputrace report --stacks gputrace.out/monday\n"
    "gputrace report --output report.html\n"
    "gputrace report --fail-on warning --format json --output report.json",
    [](CommandLine& line) { return ReportOn(Subject::kEverything, line); }};

const Command kLeaksCommand = {"leaks", "What keeps growing", "[TRACE...]",
                               "gputrace leaks\n"
                               "gputrace leaks --from 10m --all",
                               [](CommandLine& line) {
                                 return ReportOn(Subject::kLeaks, line,
                                                 "Also list everything that was never released");
                               }};

const Command kFdsCommand = {"fds", "File descriptors in depth", "[TRACE...]",
                             "gputrace fds\n"
                             "gputrace fds --all --to 90s",
                             [](CommandLine& line) {
                               return ReportOn(Subject::kFds, line,
                                               "List every holder, and each fd left at the end");
                             }};

const Command kShmCommand = {
    "shm", "Shared memory in depth", "[TRACE...]",
    "gputrace shm\n"
    "gputrace shm --all",
    [](CommandLine& line) {
      return ReportOn(Subject::kShm, line, "List every holder, and each segment left at the end");
    }};

const Command kOomCommand = {
    "oom", "GPU and host memory in depth", "[TRACE...]",
    "gputrace oom\n"
    "gputrace oom --stacks bug.gtpack",
    [](CommandLine& line) {
      return ReportOn(Subject::kOom, line, "List every holder, and each mapping left at the end");
    }};

const Command kNcclCommand = {"nccl", "Communicators in depth", "[TRACE...]",
                              "gputrace nccl\n"
                              "gputrace nccl --all node1.gtpack node2.gtpack",
                              [](CommandLine& line) {
                                return ReportOn(Subject::kNccl, line,
                                                "List every communicator, rank and site");
                              }};

const Command kCallsCommand = {"calls", "Counts for each function", "[TRACE...]",
                               "gputrace calls\n"
                               "gputrace calls --from -1m",
                               [](CommandLine& line) { return ReportOn(Subject::kCalls, line); }};

}  // namespace gputrace
