#include "tools/render/suppression_text.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {

bool AnySuppressed(const Report& report) {
  return std::ranges::any_of(report.suppressions,
                             [](const SuppressionRow& row) { return !row.hidden.empty(); });
}

void WriteSuppressions(const Report& report, Page& page) {
  constexpr size_t kIdleNamed = 3;
  std::vector<std::string> idle;
  for (const auto& [rule, hidden, kept] : report.suppressions) {
    const std::string place = fmt::format("{}:{}", BaseName(rule.source), rule.source_line);
    if (hidden.empty() && kept == 0) idle.push_back(place);
    if (hidden.empty()) continue;
    page.Paragraph(
        "Suppressed: ",
        fmt::format("{} by `{}` ({})", Count(hidden.size(), "finding"), rule.text, place),
        Ink::kDim, Ink::kDim);
  }
  // A subject's report shows only some findings, so it cannot tell.
  if (idle.empty() || report.subject != Subject::kEverything) return;
  std::string places;
  for (size_t i = 0; i < std::min(idle.size(), kIdleNamed); ++i)
    places += (i == 0 ? "" : ", ") + idle[i];
  if (idle.size() > kIdleNamed)
    places += fmt::format(" and {} more", Count(idle.size() - kIdleNamed));
  page.Paragraph(
      "", fmt::format("{} matched no finding: {}.", Count(idle.size(), "suppression"), places),
      Ink::kDim, Ink::kDim);
}

}  // namespace gputrace
