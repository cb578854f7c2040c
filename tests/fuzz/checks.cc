#include "tests/fuzz/checks.h"

#include <array>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "nlohmann/json.hpp"
#include "tests/analyzer/scripted_run.h"
#include "tools/dump/dump.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/render.h"
#include "tools/replay/replayer.h"
#include "tools/symbolize/stack_names.h"
#include "tools/views/comparison.h"
#include "tools/views/live_view.h"
#include "tools/views/subjects.h"
#include "trace_format/printable.h"

namespace gputrace::fuzz {
namespace {

constexpr std::array kSubjects = {Subject::kEverything, Subject::kLeaks, Subject::kFds,
                                  Subject::kShm,        Subject::kOom,   Subject::kCalls,
                                  Subject::kNccl};
enum Sort : uint8_t { kWatch = kSubjects.size(), kDiff, kDump };
static_assert(kDump + 1 == kSortsOfReport);

void Require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << "Not true: " << what << '\n';
  std::abort();
}

void CheckPrintable(std::string_view text) {
  while (!text.empty()) {
    const size_t length = text[0] == '\n' ? 1 : format::PrintableLength(text);
    Require(length != 0, "the output is printable");
    text.remove_prefix(length);
  }
}

// Somewhere in the first seconds, which is all that most inputs last.
Time AnyTime(size_t variety) { return Time{1} << (14 + variety % 20); }

size_t Write(size_t sort, bool all, const Ledger& ledger, StackSource& names, std::ostream& text,
             std::ostream& json) {
  const TextStyle style = {.stacks = true, .all = all};
  Report report = BuildReport(
      ledger, names, sort < kSubjects.size() ? kSubjects[sort] : Subject::kEverything, all);
  report.traces = {"run"};
  const Blame blame(ledger, names);
  if (sort == kWatch) {
    constexpr size_t kLines = 24;
    const LiveView view = ViewOf(blame);
    RenderText(view, report, style, kLines, text);
    RenderJson(view, report, json);
  } else if (sort == kDiff) {
    const Comparison comparison = Compare({report}, ProfileOf(blame, report, {}));
    RenderText(comparison, style, text);
    RenderJson(comparison, json);
  } else {
    RenderText(report, names, style, text);
    RenderJson(report, names, json);
  }
  return report.findings.size();
}

}  // namespace

Ledger ReplayAny(const Trace& trace, size_t variety) {
  Stretch stretch;
  if (variety % 7 == 0) stretch.from = AnyTime(variety / 7);
  if (variety % 11 == 0) stretch.to = stretch.from + AnyTime(variety / 11);
  const auto is_running = [](const format::FileHeader& header) {
    return header.pid % 3 == 0 ? std::nullopt : std::optional(header.pid % 3 == 1);
  };
  return Replay(trace, {variety % 3 == 0, is_running, stretch});
}

size_t CheckReport(const Trace& trace, Ledger& ledger, size_t variety) {
  if (ledger.processes.empty()) return 0;
  // Reading the symbols of this machine's libraries would take far longer than all the rest.
  for (uint32_t id = 0; id < ledger.stacks.libraries.size() && !trace.saved_names; ++id)
    ledger.stacks.libraries[id].build_id = "another";
  StackNames real_names(ledger.stacks, trace.saved_names.get());
  ScriptedStacks own_lines(ledger);
  const size_t options = variety / kSortsOfReport;
  StackSource& names = options % 2 == 0 ? static_cast<StackSource&>(real_names) : own_lines;

  std::ostringstream text;
  std::ostringstream json;
  size_t findings = 0;
  if (variety % kSortsOfReport == kDump) {
    Dump(trace, ledger.stretch, options % 2 == 0, text);
  } else {
    findings = Write(variety % kSortsOfReport, options % 3 == 0, ledger, names, text, json);
    Require(nlohmann::json::accept(json.str()), "the JSON is valid");
  }
  CheckPrintable(text.str());
  CheckPrintable(json.str());
  return findings;
}

void CheckFolding(const std::filesystem::path& run, size_t variety) {
  const auto trace = OpenTrace({run});
  if (!trace.ok() || trace->files.empty()) return;
  const format::FileHeader& first = trace->files[0].header;
  const auto has_ended = [&](const TraceFile& file) {
    return (file.header.pid + variety) % 3 != 0;
  };
  const uint64_t until = variety % 2 == 0 ? UINT64_MAX : first.start_time + AnyTime(variety / 2);
  if (!Fold(run, PlaceOf(first), {until, has_ended}).ok()) return;
  if (const auto folded = OpenTrace({run}); folded.ok()) Replay(*folded);
}

}  // namespace gputrace::fuzz
