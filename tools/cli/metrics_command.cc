#include <unistd.h>

#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/live/metrics_file.h"
#include "tools/render/metrics.h"

namespace gputrace {
namespace {

int MetricsCommand(CommandLine& line) {
  ReportOptions options = {.await_monitor = false, .progress = false};
  AddTraces(line, options);
  AddOutput(line, options);
  AddSuppressions(line, options);
  if (const auto status = line.Parse()) return *status;
  const auto analysis = Analysis::Of(options);
  if (!analysis.ok()) return Fail(analysis.status());
  const Report report = (*analysis)->BuildReport();
  const Blame blame((*analysis)->ledger(), (*analysis)->names());
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    out << RenderMetrics(blame, report.findings, NameOfRun(report.traces[0]));
  });
}

}  // namespace

const Command kMetricsCommand = {"metrics", "A job's current figures, for Prometheus", "[TRACE...]",
                                 "gputrace metrics\n"
                                 "gputrace metrics gputrace.out/monday | promtool check metrics",
                                 MetricsCommand};

}  // namespace gputrace
