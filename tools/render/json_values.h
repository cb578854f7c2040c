// What the JSON of reports, comparisons and live views have in common.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/diagnose/report.h"

namespace gputrace {

using Json = nlohmann::ordered_json;

inline constexpr int kSchema = 1;

inline double Seconds(Time time) { return static_cast<double>(time) / kSecond; }

template <typename Value>
Json OrNull(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

inline Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }
inline Json CountOrNull(uint64_t count) { return count == 0 ? Json() : Json(count); }
inline const char* UnitName(bool in_bytes) { return in_bytes ? "bytes" : "count"; }

Json Each(const auto& items, const auto& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json Of(const Site& site);
Json Of(const Frame& frame);
Json Of(const Forecast& forecast);
Json Of(const StretchNote& stretch);

// Its kind, cause, severity and summary, and the site that it blames.
Json Briefly(const Finding& finding);

// As ASCII, ending with a newline. An `indent` of -1 gives one line.
void Print(const Json& json, int indent, std::ostream& out);

}  // namespace gputrace
