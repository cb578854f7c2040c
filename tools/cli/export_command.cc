#include <unistd.h>

#include "absl/strings/numbers.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/output.h"
#include "tools/render/folded_stacks.h"
#include "tools/render/perfetto.h"
#include "tools/render/torch_snapshot.h"
#include "tools/words/wording.h"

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

// The first replay finds the moment, and a second one keeps what led up to it.
int ExportSnapshot(ReportOptions options, const Blame& first, const StackOptions& stacks,
                   std::optional<int> rank) {
  const auto found = ChooseCache(first, rank, stacks.at == "peak");
  if (!found.ok()) return Fail(found.status());
  if (stacks.at == "failure" && found->failure == nullptr)
    return Fail("no request on a GPU failed; leave out --at for the peak.");
  CacheRecorder recorder(*found);
  options.on_cache = [&](const CacheEvent& event) { recorder.Take(event); };
  const auto again = Analysis::Of(options);
  if (!again.ok()) return Fail(again.status());
  const Blame blame((*again)->ledger(), (*again)->names());
  const auto moment = ChooseCache(blame, rank, stacks.at == "peak");
  if (!moment.ok() || moment->process != found->process ||
      moment->scene->time != found->scene->time)
    return Fail("the job has reached a new peak meanwhile; try again, or choose a time with --to.");

  const CacheHistory history = recorder.Finish(blame, *moment);
  Say(fmt::format("GPU {} ({}), up to {} ({} in).", history.device, blame.Who(moment->process),
                  history.failure != nullptr ? "the failure" : "its peak", Duration(history.time)));
  if (history.cut)
    Say(fmt::format("Only the last {} are in it.", Count(history.events.size(), "event")));
  if (history.made_up)
    Say("It is folded, or has no cache of PyTorch's, so the addresses and their order are made "
        "up.");
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    RenderTorchSnapshot(history, (*again)->names(), stacks.native, out);
  });
}

int ExportCommand(CommandLine& line) {
  ReportOptions options;
  StackOptions stacks;
  AddTraces(line, options);
  AddFormat(line, options, {"perfetto", "folded", "torch-snapshot"});
  AddOutput(line, options);
  AddStretch(line, options);
  line.Text("--resource", "NAME", stacks.resource,
            "For folded: fd, shm, heap, gpu-memory and so on (default: the first finding's)");
  line.Choice("--at", {"failure", "peak", "end"}, stacks.at,
              "For folded and torch-snapshot: the moment (default: a failure, or else the peak)");
  line.Choice("--by", {"count", "bytes"}, stacks.by,
              "For folded: the weight (default: bytes for memory)");
  line.Flag("--native", stacks.native,
            "For folded and torch-snapshot: keep the native frames among Python's");
  std::string rank;
  line.Text("--rank", "N", rank,
            "For torch-snapshot: whose cache (default: the one that failed, or held most)");
  if (const auto status = line.Parse()) return *status;

  const bool perfetto = options.format == "perfetto";
  const bool snapshot = options.format == "torch-snapshot";
  int number = 0;
  if (!rank.empty() && !snapshot) return Fail("--rank is for --format torch-snapshot.");
  if (!rank.empty() && !absl::SimpleAtoi(rank, &number))
    return Fail("--rank takes a whole number.");
  if (snapshot && (!stacks.resource.empty() || !stacks.by.empty() || stacks.at == "end"))
    return Fail("--resource, --by and --at end are for --format folded.");
  if (snapshot && options.output.empty() && isatty(STDOUT_FILENO) != 0)
    return Fail("a snapshot is not text; add --output snapshot.pickle.");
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
  if (snapshot)
    return ExportSnapshot(options, blame, stacks,
                          rank.empty() ? std::nullopt : std::optional(number));

  const auto held = StacksHolding(blame, report, stacks.Query());
  if (!held.ok()) return Fail(held.status());
  Say(fmt::format("{}: {}.", report.traces[0], held->title));
  return WriteTo(options, STDOUT_FILENO,
                 [&](std::ostream& out) { RenderFoldedStacks(*held, names, stacks.native, out); });
}

}  // namespace

const Command kExportCommand = {
    "export", "A Perfetto trace, folded stacks, or a PyTorch memory snapshot", "[TRACE...]",
    "gputrace export --output run.pftrace\n"
    "gputrace export --format torch-snapshot --output snapshot.pickle\n"
    "gputrace export --format folded --resource heap --at peak | flamegraph.pl > heap.svg",
    ExportCommand};

}  // namespace gputrace
