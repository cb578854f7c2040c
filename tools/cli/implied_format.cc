#include "tools/cli/implied_format.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

namespace gputrace {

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

absl::Status RequireFileForPage(const ReportOptions& options) {
  if (options.format != "html" || !options.output.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--format html needs a file here, as in `--output report.html`.");
}

}  // namespace gputrace
