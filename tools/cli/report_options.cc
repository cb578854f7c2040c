#include "tools/cli/report_options.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "tools/read/suppression_file.h"

namespace gputrace {

namespace {

// Without --format, it is the one that the output's ending names, or else the command's first.
absl::Status SettleFormat(const std::vector<std::string>& formats, ReportOptions& options) {
  if (!options.format.empty()) return absl::OkStatus();
  const std::string name = absl::AsciiStrToLower(options.output);
  const std::string implied = name.ends_with(".html") || name.ends_with(".htm")     ? "html"
                              : name.ends_with(".json") || name.ends_with(".jsonl") ? "json"
                              : name.ends_with(".folded")                           ? "folded"
                                                                                    : "";
  options.format = std::ranges::count(formats, implied) != 0 ? implied : formats[0];
  if (implied.empty() || options.format == implied) return absl::OkStatus();
  return absl::InvalidArgumentError("this command writes " + absl::StrJoin(formats, " or ") +
                                    ", not the " + implied + " that " + options.output +
                                    " asks for.");
}

}  // namespace

absl::Status RequireFileForPage(const ReportOptions& options) {
  if (options.format != "html" || !options.output.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--format html needs a file here, as in `--output report.html`.");
}

void AddTraces(CommandLine& line, ReportOptions& options) {
  line.Operands("TRACE", options.traces,
                "A run, a file, a pack, or a folder of runs, whose newest is taken (default: "
                "$GPUTRACE_DIR, or gputrace.out)");
}

void AddRunsFolder(CommandLine& line, std::string& folder) {
  line.Text("-o,--dir", "DIR", folder,
            "The folder of runs (default: $GPUTRACE_DIR, or gputrace.out)");
  // Other programs' -o names a file, and the mistake would show only when the job is over.
  line.Check([&folder] {
    if (!folder.ends_with(".html") && !folder.ends_with(".json")) return absl::OkStatus();
    return absl::InvalidArgumentError("-o names the folder of runs; did you mean `--output " +
                                      folder + "`? If not, end it with a slash.");
  });
}

void AddFormat(CommandLine& line, ReportOptions& options, std::vector<std::string> formats) {
  options.format.clear();
  line.Choice("--format", formats, options.format, "What to write (default: " + formats[0] + ")");
  line.Check([&options, formats] { return SettleFormat(formats, options); });
}

void AddOutput(CommandLine& line, ReportOptions& options) {
  line.Text("--output", "FILE", options.output,
            "Write to this file, whose ending may choose the format");
}

void AddColour(CommandLine& line, ReportOptions& options) {
  line.Choice("--color", {"auto", "always", "never"}, options.colour,
              "auto is on a terminal, unless $NO_COLOR is set");
}

void AddStretch(CommandLine& line, ReportOptions& options) {
  line.Text("--from", "TIME", options.from, "Begin at 90s, 1h30m, -10m (before the end) or a date");
  line.Text("--to", "TIME", options.to, "End at such a time");
}

void AddFindingOptions(CommandLine& line, ReportOptions& options) {
  std::vector<std::string> formats = {"text", "json"};
  if (options.subject != Subject::kCalls) formats.emplace_back("html");
  AddFormat(line, options, formats);
  AddOutput(line, options);
  AddColour(line, options);
  line.Flag("--stacks", options.stacks, "Show full stacks");
  line.Choice("--fail-on", {"warning", "error"}, options.threshold,
              "Exit with status 1 if a finding is at least so severe");
  line.Check([&options] {
    for (const Severity severity : {Severity::kWarning, Severity::kError}) {
      if (options.threshold == NameOf(severity)) options.fail_on = severity;
    }
    return absl::OkStatus();
  });
  AddSuppressions(line, options);
}

void AddSuppressions(CommandLine& line, ReportOptions& options) {
  line.Texts("--suppressions", "FILE", options.suppression_files,
             "Hide the findings that this file names");
  // Before a job runs, so that a typing mistake does not cost a night.
  line.Check([&options] {
    auto rules = ReadSuppressions(options.suppression_files);
    if (rules.ok()) options.suppressions = *rules;
    return rules.status();
  });
}

}  // namespace gputrace
