#include <unistd.h>

#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"
#include "tools/dump/dump.h"
#include "tools/read/stretch.h"

namespace gputrace {
namespace {

int DumpCommand(CommandLine& line) {
  ReportOptions options;
  AddTraces(line, options);
  AddFormat(line, options);
  AddOutput(line, options);
  AddStretch(line, options);
  if (const auto status = line.Parse()) return *status;
  const auto trace = Open(options);
  if (!trace.ok()) return Fail(trace.status());
  const auto stretch = ParseStretch(options.from, options.to, *trace);
  if (!stretch.ok()) return Fail(stretch.status());
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    std::optional<Progress> progress;
    if (!options.output.empty()) progress.emplace("Writing", *trace);
    const auto gaps = Dump(*trace, *stretch, options.format == "json", out);
    progress.reset();
    for (const std::string& gap : gaps) Say(gap);
  });
}

}  // namespace

const Command kDumpCommand = {"dump", "The records, as text or JSON Lines", "[TRACE...]",
                              "gputrace dump --from -2s\n"
                              "gputrace dump --format json --output records.jsonl",
                              DumpCommand};

}  // namespace gputrace
