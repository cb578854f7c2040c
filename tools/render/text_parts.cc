#include "tools/render/text_parts.h"

#include <algorithm>
#include <cmath>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/blame.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {

std::string Label(const Site& site) {
  if (site.via == Site::Via::kInferred) return " (inferred: in the backward pass begun here)";
  if (site.via == Site::Via::kThreadStart) return " (in a thread started here)";
  return site.via == Site::Via::kProcessStart ? " (in a process started here)" : "";
}

std::string WhyUnquoted(const Site& site) {
  static constexpr std::array kReasons = {"", "(the file has changed)",
                                          "(the file may have changed)", "(the file is not here)",
                                          "(the file cannot be read)"};
  return kReasons[static_cast<size_t>(site.withheld)];
}

std::string Quoted(const Site& site) { return site.source + WhyUnquoted(site); }

// A worker's own command line is its parent's, or multiprocessing's boilerplate.
std::string Command(const Report& report, const ProcessRow& process) {
  if (process.parent) {
    const ProcessRow& parent = report.processes[*process.parent];
    if (process.command == parent.command) return fmt::format("forked by {}", parent.pid);
    if (!process.command.empty() && process.command.back() == "--multiprocessing-fork")
      return fmt::format("spawned by {}", parent.pid);
  }
  std::string text;
  for (const std::string& word : process.command)
    text += text.empty() ? std::string(BaseName(word)) : " " + word;
  return text;
}

std::string SiteCell(const Site& site) {
  const std::string label = Label(site);
  return Where(site) + (label.empty() && !Quoted(site).empty() ? "   " + Quoted(site) : label);
}

std::string CountOrBlank(uint64_t count) { return count == 0 ? "" : Count(count); }
std::string BytesOrBlank(uint64_t bytes) { return bytes == 0 ? "" : Bytes(bytes); }

std::string PerMinute(double per_second, bool in_bytes) {
  const double per_minute = std::min(per_second * 60, 1e18);
  if (per_minute < 1) return fmt::format("+{:.2g}/min", per_minute);
  return fmt::format("+{}/min", Quantity(std::llround(per_minute), in_bytes));
}

std::string Describe(const StretchNote& stretch) {
  std::string text =
      fmt::format("Only from {} to {}: calls {}", Duration(stretch.from), Duration(stretch.to),
                  stretch.calls_exact ? "exactly" : "approximately");
  if (stretch.sample_interval != 0)
    text += fmt::format(", and the monitor's samples to {}", Duration(stretch.sample_interval));
  return text + ".";
}

void WriteHeadline(const Finding& finding, Page& page) {
  static constexpr std::array kLabels = {"NOTE  ", "WARNING  ", "ERROR  "};
  static constexpr std::array kInks = {Ink::kBlue, Ink::kYellow, Ink::kRed};
  const auto severity = static_cast<size_t>(finding.severity);
  page.Paragraph(kLabels[severity], finding.summary, kInks[severity], Ink::kBold);
}

void WriteBriefly(const Finding& finding, Page& page) {
  WriteHeadline(finding, page);
  if (const Site* site = BlamedSite(finding))
    page.Line(4, Where(*site) + Label(*site), Quoted(*site), Ink::kBold);
}

void WriteOmitted(uint64_t omitted, Page& page) {
  if (omitted == 0) return;
  page.Paragraph("  ", fmt::format("and {} more, which --all lists", Count(omitted)), Ink::kPlain,
                 Ink::kDim);
}

}  // namespace gputrace
