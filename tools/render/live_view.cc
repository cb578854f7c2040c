// One frame of `gputrace watch`, as text and as JSON.
#include "tools/views/live_view.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/render/json_values.h"
#include "tools/render/render.h"
#include "tools/render/text_parts.h"
#include "tools/render/verdict.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kFindingsListed = 3;
constexpr size_t kLiveSitesListed = 5;
constexpr size_t kLeastGauges = 4;
constexpr size_t kGaugeWidth = 10;

std::string InUse(const Forecast& forecast) {
  if (forecast.limit == 0) return "";
  const double share = static_cast<double>(forecast.level) / static_cast<double>(forecast.limit);
  return fmt::format("{:.<{}} {:>4}", Bar(share, kGaugeWidth), kGaugeWidth,
                     Percent(forecast.level, forecast.limit));
}

std::string Who(const Report& report, ProcessId id) {
  const ProcessRow& process = report.processes[id];
  return (process.rank ? fmt::format("rank {}: ", *process.rank) : "") + Command(report, process);
}

void WriteGauges(std::span<const Gauge> gauges, const Report& report, Page& page) {
  if (gauges.empty()) return;
  Rows rows = {
      {">pid", "resource", ">held", ">limit", "in use", ">growth", ">time left", "command"}};
  std::set<ProcessId> named;
  for (const auto& [process, held, forecast, scope, per_second] : gauges) {
    const auto left = forecast.TimeLeft();
    rows.push_back({std::to_string(report.processes[process].pid),
                    std::string(forecast.resource->name), Quantity(held, forecast.in_bytes),
                    forecast.limit != 0 ? Quantity(forecast.limit, forecast.in_bytes) : "",
                    InUse(forecast), per_second > 0 ? PerMinute(per_second, forecast.in_bytes) : "",
                    left ? Duration(*left) : "",
                    named.insert(process).second ? Who(report, process) : ""});
  }
  page.Break();
  page.Table(rows);
}

void WriteGrowing(std::span<const Trend> trends, const Report& report, Page& page) {
  page.Heading(trends.empty() ? "No site has been seen to grow." : "Growing fastest");
  if (trends.empty()) return;
  Rows rows = {{">pid", "resource", ">held", ">growth", "site"}};
  for (const Trend& trend : trends) {
    rows.push_back({std::to_string(report.processes[trend.holder.process].pid),
                    std::string(trend.holder.resource->name),
                    Quantity(trend.peak(), trend.in_bytes),
                    PerMinute(trend.per_second(), trend.in_bytes), SiteCell(trend.holder.site)});
  }
  page.Table(rows);
}

template <typename Item>
std::span<const Item> First(const std::vector<Item>& items, size_t most) {
  return std::span(items).first(std::min(items.size(), most));
}

}  // namespace

void RenderText(const LiveView& view, const Report& report, const TextStyle& style, size_t lines,
                std::ostream& out) {
  Page page(out, style);
  const auto running = std::ranges::count_if(
      report.processes, [](const ProcessRow& process) { return process.ending.traced_on(); });
  page.Line(0,
            fmt::format("{} running, {} in", Count(running, "process"), Duration(report.duration)),
            report.traces[0], Ink::kBold);
  const bool failed = report.end.state == JobEnd::State::kFailed;
  if (failed) page.Paragraph("", DescribeEnd(report), Ink::kPlain, Ink::kBold);
  size_t findings = 0;
  for (const Finding& finding : First(report.findings, style.all ? SIZE_MAX : kFindingsListed)) {
    if (finding.severity == Severity::kNote) break;
    if (findings++ == 0) page.Break();
    WriteHeadline(finding, page);
  }
  const auto growing = First(view.growing, style.all ? SIZE_MAX : kLiveSitesListed);
  // Headings and breaks, and two lines for each finding, which may wrap.
  const size_t others = 9 + 2 * (findings + (failed ? 1 : 0)) + growing.size();
  const size_t room = style.all ? SIZE_MAX : std::max(lines, others + kLeastGauges) - others;
  const auto gauges = First(view.gauges, room);
  WriteGauges(gauges, report, page);
  WriteOmitted(view.gauges.size() - gauges.size(), page);
  WriteGrowing(growing, report, page);
}

void RenderJson(const LiveView& view, const Report& report, std::ostream& out) {
  const auto gauge = [&](const Gauge& at) {
    Json json = {{"process", at.process},
                 {"pid", report.processes[at.process].pid},
                 {"rank", OrNull(report.processes[at.process].rank)},
                 {"held", at.held},
                 {"own_per_second", at.per_second}};
    json.update(Of(at.forecast));
    return json;
  };
  const auto trend = [&](const Trend& at) {
    return Json{{"process", at.holder.process},
                {"pid", report.processes[at.holder.process].pid},
                {"resource", at.holder.resource->name},
                {"unit", UnitName(at.in_bytes)},
                {"held", at.peak()},
                {"per_second", at.per_second()},
                {"site", Of(at.holder.site)}};
  };
  Print({{"schema", kSchema},
         {"traces", report.traces},
         {"duration", Seconds(report.duration)},
         {"running", view.running},
         {"findings", Each(report.findings, Briefly)},
         {"gauges", Each(view.gauges, gauge)},
         {"growing", Each(view.growing, trend)}},
        -1, out);
}

}  // namespace gputrace
