#include "tools/render/metrics.h"

#include "absl/strings/str_replace.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/render/captions.h"
#include "tools/render/json_values.h"
#include "tools/render/render.h"
#include "tools/views/live_view.h"

namespace gputrace {
namespace {

// A scraper refuses a whole file for one byte that is not UTF-8.
std::string Labelled(std::string_view name, std::string_view value) {
  if (value.empty()) return "";
  const std::string valid =
      Json::parse(Json(Printable(value)).dump(-1, ' ', false, Json::error_handler_t::replace));
  return fmt::format(",{}=\"{}\"", name,
                     absl::StrReplaceAll(valid, {{"\\", "\\\\"}, {"\"", "\\\""}}));
}

struct Metric {
  const char* name;
  const char* help;
  std::map<std::string, double> samples;  // By their labels.
};

class Metrics {
 public:
  Metrics(const Blame& blame, const std::vector<Finding>& findings) {
    const LiveView view = ViewOf(blame);
    running_.samples[""] = view.running ? 1 : 0;
    std::set<std::string> known;
    for (const Gauge& gauge : view.gauges) {
      const Process& process = blame.process(gauge.process);
      // A rank's most urgent process stands for it, since workers come and go.
      const std::string labels =
          Labelled("host", process.host) +
          Labelled("rank", process.rank ? std::to_string(*process.rank) : "") +
          Labelled("resource", gauge.forecast.resource->name);
      if (known.insert(labels).second) AddLimit(gauge.forecast, labels);
    }
    for (const CardTable& card : CardTables(blame)) AddCard(card);
    for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kNote})
      findings_.samples[Labelled("severity", NameOf(severity))] = 0;
    for (const Finding& finding : findings) {
      const std::string severity = Labelled("severity", NameOf(finding.severity));
      ++findings_.samples[severity];
      ++causes_.samples[Labelled("kind", finding.cause->kind->name) +
                        Labelled("cause", finding.cause->name) + severity];
    }
  }

  std::string Text(std::string_view run) const {
    std::string text;
    for (const Metric* metric : {&running_, &used_bytes_, &limit_bytes_, &used_, &limit_, &left_,
                                 &gpu_, &findings_, &causes_}) {
      if (metric->samples.empty()) continue;
      text += fmt::format("# HELP gputrace_{0} {1}\n# TYPE gputrace_{0} gauge\n", metric->name,
                          metric->help);
      for (const auto& [labels, value] : metric->samples) {
        const std::string all = Labelled("run", run) + labels;
        text += fmt::format("gputrace_{}{{{}}} {}\n", metric->name, all.substr(all.empty() ? 0 : 1),
                            value);
      }
    }
    return text;
  }

 private:
  void AddLimit(const Forecast& forecast, const std::string& labels) {
    (forecast.in_bytes ? used_bytes_ : used_).samples[labels] = static_cast<double>(forecast.level);
    if (forecast.limit != 0) {
      (forecast.in_bytes ? limit_bytes_ : limit_).samples[labels] =
          static_cast<double>(forecast.limit);
    }
    if (const auto left = forecast.TimeLeft()) left_.samples[labels] = Seconds(*left);
  }

  void AddCard(const CardTable& card) {
    const auto add = [&](std::string_view role, uint64_t bytes) {
      gpu_.samples[Labelled("host", card.host) + Labelled("gpu", card.uuid) +
                   Labelled("role", role)] += static_cast<double>(bytes);
    };
    for (const auto& [label, row, role] : RowsOf(card)) {
      add(role                               ? NameOf(*role)
          : row.part == CardRow::Part::kIdle ? "idle-cache"
          : row.part == CardRow::Part::kNone ? std::string_view(row.owner)
                                             : "other",
          row.bytes);
    }
  }

  Metric running_ = {"running", "Whether the job is running."};
  Metric used_bytes_ = {"used_bytes", "What counts against the resource's most urgent limit."};
  Metric limit_bytes_ = {"limit_bytes", "That limit."};
  Metric used_ = {"used_items", "The same for a limit on how many there may be."};
  Metric limit_ = {"limit_items", "That limit."};
  Metric left_ = {"time_left_seconds", "Until the limit is met, if the present growth goes on."};
  Metric gpu_ = {"gpu_peak_bytes", "A GPU's memory by role, at its peak or when it ran out."};
  Metric findings_ = {"findings", "How many findings the report has."};
  Metric causes_ = {"findings_by_cause", "The same, by kind and cause."};
};

}  // namespace

std::string RenderMetrics(const Blame& blame, const std::vector<Finding>& findings,
                          std::string_view run) {
  return Metrics(blame, findings).Text(run);
}

}  // namespace gputrace
