#include "tools/render/json_values.h"

#include "tools/diagnose/blame.h"
#include "tools/render/render.h"

namespace gputrace {

Json Of(const Site& site) {
  static constexpr std::array kVia = {"own-code", "thread-start", "process-start",
                                      "library",  "unknown",      "inferred"};
  static constexpr std::array kWithheld = {"", "changed", "uncertain", "gone", "unreadable"};
  Json json = {{"file", site.file},
               {"line", site.line},
               {"function", site.function},
               {"via", kVia[static_cast<size_t>(site.via)]},
               {"source", site.source}};
  if (site.cell != 0) json["cell"] = site.cell;
  if (site.withheld != Withheld::kNo)
    json["withheld"] = kWithheld[static_cast<size_t>(site.withheld)];
  return json;
}

Json Of(const Frame& frame) {
  static constexpr std::array kKinds = {"python", "native", "thread-start"};
  Json json = {{"kind", kKinds[static_cast<size_t>(frame.kind)]},
               {"file", frame.file},
               {"line", frame.line},
               {"function", frame.function}};
  if (frame.kind == Frame::Kind::kNative)
    json.update({{"module", frame.module}, {"address", frame.address}});
  return json;
}

Json Of(const Forecast& forecast) {
  const auto left = forecast.TimeLeft();
  return {{"resource", forecast.resource->name},
          {"unit", UnitName(forecast.in_bytes)},
          {"per_second", forecast.per_second},
          {"measured_over", Seconds(forecast.measured_over)},
          {"level", forecast.level},
          {"limit", CountOrNull(forecast.limit)},
          {"limit_name", forecast.limit_name},
          {"seconds_left", left ? Json(Seconds(*left)) : Json()}};
}

Json Of(const StretchNote& stretch) {
  return {{"from", Seconds(stretch.from)},
          {"to", Seconds(stretch.to)},
          {"sample_interval", Seconds(stretch.sample_interval)}};
}

Json Briefly(const Finding& finding) {
  const Site* site = BlamedSite(finding);
  return {{"kind", finding.cause->kind->name},
          {"cause", finding.cause->name},
          {"severity", NameOf(finding.severity)},
          {"summary", finding.summary},
          {"site", site != nullptr ? Of(*site) : Json()}};
}

void Print(const Json& json, int indent, std::ostream& out) {
  out << json.dump(indent, ' ', true, Json::error_handler_t::replace) << '\n';
}

}  // namespace gputrace
