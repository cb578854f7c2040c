#include <unistd.h>

#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/render/render.h"
#include "tools/views/comparison.h"

namespace gputrace {
namespace {

absl::StatusOr<RunProfile> ProfileOf(const std::string& trace, ReportOptions options) {
  options.traces = {trace};
  const auto analysis = Analysis::Of(options);
  if (!analysis.ok()) return analysis.status();
  Analysis& run = **analysis;
  return ProfileOf(Blame(run.ledger(), run.names()), run.BuildReport(), run.Libraries());
}

int Diff(CommandLine& line) {
  ReportOptions options;
  line.Operands("GOOD BAD", options.traces, "The good run, then the bad one");
  AddFormat(line, options);
  AddOutput(line, options);
  AddColour(line, options);
  AddStretch(line, options);
  line.Flag("--all", options.all, "List every difference");
  if (const auto status = line.Parse()) return *status;
  if (options.traces.size() != 2)
    return Fail("diff needs two runs, as in `gputrace diff GOOD BAD`.");
  auto good = ProfileOf(options.traces[0], options);
  if (!good.ok()) return Fail(good.status());
  auto bad = ProfileOf(options.traces[1], options);
  if (!bad.ok()) return Fail(bad.status());
  const Comparison comparison = Compare(*std::move(good), *std::move(bad));
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    if (options.format == "json") return RenderJson(comparison, out);
    RenderText(comparison, StyleFor(options, STDOUT_FILENO), out);
  });
}

}  // namespace

const Command kDiffCommand = {"diff", "What differs between a good run and a bad one", "GOOD BAD",
                              "gputrace diff gputrace.out/monday gputrace.out/tuesday\n"
                              "gputrace diff --all --to 10m good.gtpack bad.gtpack",
                              Diff};

}  // namespace gputrace
