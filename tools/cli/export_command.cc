#include <unistd.h>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/render/folded_stacks.h"
#include "tools/render/perfetto.h"

namespace gputrace {
namespace {

struct StackOptions {
  bool any() const { return native || !(resource + at + by).empty(); }

  HeldQuery Query() const {
    HeldQuery query;
    if (!resource.empty()) query.resource = ResourceId(resource);
    if (!at.empty())
      query.when = at == "failure" ? When::kFailure : at == "peak" ? When::kPeak : When::kEnd;
    if (!by.empty()) query.by = by == "bytes" ? Order::kByBytes : Order::kByCount;
    return query;
  }

  std::string resource;
  std::string at;
  std::string by;
  bool native = false;
};

int ExportPerfetto(const ReportOptions& options, const Blame& blame, const Report& report) {
  const Chronicle chronicle = ChronicleOf(blame, report);
  for (const std::string& sentence : chronicle.left_out) Say(sentence);
  return WriteTo(options, STDOUT_FILENO,
                 [&](std::ostream& out) { RenderPerfetto(chronicle, report, out); });
}

int ExportCommand(CommandLine& line) {
  ReportOptions options;
  StackOptions stacks;
  AddTraces(line, options);
  AddFormat(line, options, {"perfetto", "folded"});
  AddOutput(line, options);
  AddStretch(line, options);
  line.Text("--resource", "NAME", stacks.resource,
            "For folded: fd, shm, heap, gpu-memory and so on (default: the first finding's)");
  line.Choice("--at", {"failure", "peak", "end"}, stacks.at,
              "For folded: when it was held (default: failure if there was one, or else peak)");
  line.Choice("--by", {"count", "bytes"}, stacks.by,
              "For folded: the weight (default: bytes for memory)");
  line.Flag("--native", stacks.native, "For folded: keep the native frames among Python's");
  if (const auto status = line.Parse()) return *status;

  const bool perfetto = options.format == "perfetto";
  if (perfetto && stacks.any())
    return Fail("--resource, --at, --by and --native are for --format folded.");
  if (perfetto && options.output.empty() && isatty(STDOUT_FILENO) != 0)
    return Fail("a Perfetto trace is not text; add --output run.pftrace.");
  if (perfetto) options.mark_detail = kChronicleMarkDetail;
  const auto analysis = Analysis::Of(options);
  if (!analysis.ok()) return Fail(analysis.status());
  const Report report = (*analysis)->BuildReport();
  StackNames& names = (*analysis)->names();
  const Blame blame((*analysis)->ledger(), names);
  for (const std::string& gap : report.gaps) Say(gap);
  if (perfetto) return ExportPerfetto(options, blame, report);

  const auto held = StacksHolding(blame, report, stacks.Query());
  if (!held.ok()) return Fail(held.status());
  Say(fmt::format("{}: {}.", report.traces[0], held->title));
  return WriteTo(options, STDOUT_FILENO,
                 [&](std::ostream& out) { RenderFoldedStacks(*held, names, stacks.native, out); });
}

}  // namespace

const Command kExportCommand = {
    "export", "A Perfetto trace, or folded stacks for a flame graph", "[TRACE...]",
    "gputrace export --output run.pftrace\n"
    "gputrace export --format folded --resource heap --at peak | flamegraph.pl > heap.svg",
    ExportCommand};

}  // namespace gputrace
