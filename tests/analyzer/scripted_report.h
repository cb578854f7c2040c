// Reports on a scripted run.
#pragma once

#include <sstream>

#include "tests/analyzer/scripted_run.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"

namespace gputrace {

inline Report ReportOf(ScriptedRun& run, Subject subject = Subject::kEverything) {
  const Ledger ledger = run.Replay();
  ScriptedStacks stacks(ledger);
  return BuildReport(ledger, stacks, subject, false);
}

// The scripts may go on afterwards.
inline bool FoldSoFar(ScriptedRun& run) {
  const auto never = [](const TraceFile&) { return false; };
  return Fold(run.folder(), PlaceOf(run.Open().files[0].header), {.has_ended = never}).ok();
}

// "error gpu-oom", for each finding.
inline std::string KindsOf(const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings)
    text += (text.empty() ? "" : "; ") + std::string(NameOf(finding.severity)) + " " +
            std::string(finding.cause->kind->name);
  return text;
}

// On one line, however it was wrapped.
inline std::string ProseOf(ScriptedRun& run, Subject subject = Subject::kEverything) {
  const Ledger ledger = run.Replay();
  ScriptedStacks stacks(ledger);
  std::stringstream out;
  RenderText(BuildReport(ledger, stacks, subject, false), stacks, {}, out);
  std::string text;
  for (std::string word; out >> word;) text += word + " ";
  return text;
}

}  // namespace gputrace
