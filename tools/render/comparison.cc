// `gputrace diff`, as text and as JSON.
#include "tools/views/comparison.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/render/json_values.h"
#include "tools/render/page.h"
#include "tools/render/render.h"
#include "tools/render/text_parts.h"
#include "tools/render/verdict.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kSitesListed = 8;
constexpr size_t kDifferencesListed = 10;
constexpr size_t kNamesListed = 2;
// Two longer values, such as search paths, get a line each.
constexpr size_t kWidestValue = 34;

std::string Title(std::string_view topic) {
  std::string title(topic == "gpus" ? "GPUs" : topic);
  title[0] = static_cast<char>(toupper(title[0]));
  return title;
}

std::string Told(const Trend& trend) {
  if (trend.peak() == 0) return "none";
  const std::string peak = Quantity(trend.peak(), trend.in_bytes);
  return trend.per_second() > 0 ? peak + ", " + PerMinute(trend.per_second(), trend.in_bytes)
                                : peak;
}

void WriteGrowth(const std::vector<GrowthDifference>& growth, bool all, Page& page) {
  if (growth.empty()) return;
  const size_t shown = all ? growth.size() : std::min(growth.size(), kSitesListed);
  Rows rows = {{"resource", "good", "bad", "site"}};
  for (const GrowthDifference& pair : std::span(growth).first(shown)) {
    const Holder& holder = pair.shown().holder;
    rows.push_back({std::string(holder.resource->name), Told(pair.good), Told(pair.bad),
                    SiteCell(holder.site)});
  }
  page.Heading("Most held by one process, and its growth");
  page.Table(rows);
  WriteOmitted(growth.size() - shown, page);
}

// One upgrade changes many libraries in the same way, and takes one row. What both runs have comes
// first.
Rows SetupRows(const Comparison& comparison, std::string_view topic, bool all) {
  const bool grouped = !all && topic == "libraries";
  std::vector<std::pair<SetupDifference, std::vector<std::string>>> groups;
  for (SetupDifference row : comparison.setup) {
    if (row.topic != topic) continue;
    if (grouped && row.good.empty() && row.bad.starts_with("build ")) row.bad = "loaded";
    if (grouped && row.bad.empty() && row.good.starts_with("build ")) row.good = "loaded";
    const auto same = std::ranges::find_if(groups, [&](const auto& group) {
      return grouped && group.first.good == row.good && group.first.bad == row.bad;
    });
    (same != groups.end() ? *same : groups.emplace_back(row, 0)).second.push_back(row.name);
  }
  std::ranges::stable_partition(groups, [](const auto& group) {
    return !group.first.good.empty() && !group.first.bad.empty();
  });
  Rows rows;
  for (auto& [row, names] : groups) {
    const size_t more = names.size() - std::min(names.size(), kNamesListed);
    names.resize(names.size() - more);
    rows.push_back({fmt::format("{}{}", fmt::join(names, ", "),
                                more != 0 ? fmt::format(" and {} more", more) : ""),
                    row.good.empty() ? "none" : row.good, row.bad.empty() ? "none" : row.bad});
  }
  return rows;
}

void WriteSetup(const Comparison& comparison, std::string_view topic, bool all, Page& page) {
  Rows rows = SetupRows(comparison, topic, all);
  if (rows.empty()) return;
  const size_t omitted = all ? 0 : rows.size() - std::min(rows.size(), kDifferencesListed);
  rows.resize(rows.size() - omitted);
  page.Heading(Title(topic));
  const auto wide = std::ranges::stable_partition(
      rows, [](const auto& row) { return std::max(row[1].size(), row[2].size()) <= kWidestValue; });
  Rows table = {{"", "good", "bad"}};
  table.insert(table.end(), rows.begin(), wide.begin());
  if (table.size() > 1) page.Table(table);
  for (const auto& row : wide) {
    page.Paragraph("  ", row[0]);
    page.Paragraph("    good  ", row[1], Ink::kDim);
    page.Paragraph("    bad   ", row[2], Ink::kDim);
  }
  WriteOmitted(omitted, page);
}

void WriteFindings(const char* title, const std::vector<Finding>& findings, Page& page) {
  if (findings.empty()) return;
  page.Heading(title);
  for (const Finding& finding : findings) WriteBriefly(finding, page);
}

// An error that only the bad run has says more than its end does.
void WriteEnds(const Comparison& comparison, Page& page) {
  const Report& good = comparison.good.report;
  const Report& bad = comparison.bad.report;
  if (bad.end.state != JobEnd::State::kWell &&
      std::ranges::count(comparison.only_bad, Severity::kError, &Finding::severity) == 0) {
    page.Paragraph("Bad run: ", DescribeEnd(bad), Ink::kBold);
  }
  if (good.end.state != JobEnd::State::kWell)
    page.Paragraph("Good run: ", DescribeEnd(good), Ink::kBold);
}

Json Of(const Trend& trend) {
  if (trend.peak() == 0) return {};
  return {{"peak", trend.peak()},
          {"per_second", trend.per_second()},
          {"owner", trend.holder.owner},
          {"site", Of(trend.holder.site)}};
}

Json Of(const Report& report, const std::vector<Finding>& own) {
  return {{"traces", report.traces},
          {"duration", Seconds(report.duration)},
          {"stretch", report.stretch ? Of(*report.stretch) : Json()},
          {"own_findings", Each(own, Briefly)}};
}

}  // namespace

void RenderText(const Comparison& comparison, const TextStyle& style, std::ostream& out) {
  Page page(out, style);
  WriteEnds(comparison, page);
  WriteFindings("Only in the bad run", comparison.only_bad, page);
  WriteFindings("Only in the good run", comparison.only_good, page);
  WriteGrowth(comparison.growth, style.all, page);
  for (const std::string_view topic : kSetupTopics) WriteSetup(comparison, topic, style.all, page);
  page.Break();
  std::vector<std::string_view> same = comparison.same;
  std::ranges::replace(same, std::string_view("gpus"), std::string_view("GPUs"));
  if (comparison.growth.empty()) same.insert(same.begin(), "growth");
  if (comparison.only_bad.empty() && comparison.only_good.empty())
    same.insert(same.begin(), "findings");
  if (!same.empty())
    page.Paragraph("The same: ", fmt::format("{}.", fmt::join(same, ", ")), Ink::kBold);
  for (const std::string& gap : comparison.gaps) page.Paragraph("Gap: ", gap, Ink::kBold);
  for (const auto& [label, report] : {std::pair("Good: ", &comparison.good.report),
                                      std::pair("Bad:  ", &comparison.bad.report)}) {
    page.Paragraph(label,
                   fmt::format("{} ({} on {}){}", report->traces[0], Duration(report->duration),
                               report->processes[0].host,
                               report->stretch ? ". " + Describe(*report->stretch) : ""),
                   Ink::kDim, Ink::kDim);
  }
}

void RenderJson(const Comparison& comparison, std::ostream& out) {
  const auto growth = [](const GrowthDifference& pair) {
    return Json{{"resource", pair.shown().holder.resource->name},
                {"unit", UnitName(pair.shown().in_bytes)},
                {"good", Of(pair.good)},
                {"bad", Of(pair.bad)}};
  };
  const auto setup = [](const SetupDifference& row) {
    return Json{{"topic", row.topic},
                {"name", row.name},
                {"good", TextOrNull(row.good)},
                {"bad", TextOrNull(row.bad)}};
  };
  Print({{"schema", kSchema},
         {"good", Of(comparison.good.report, comparison.only_good)},
         {"bad", Of(comparison.bad.report, comparison.only_bad)},
         {"growth", Each(comparison.growth, growth)},
         {"differences", Each(comparison.setup, setup)},
         {"same", comparison.same},
         {"gaps", comparison.gaps}},
        2, out);
}

}  // namespace gputrace
