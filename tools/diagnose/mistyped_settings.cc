#include "tools/diagnose/mistyped_settings.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "spdlog/fmt/fmt.h"
#include "tools/words/spelling.h"
#include "trace_format/names.h"
#include "trace_format/settings.h"

namespace gputrace {
namespace {

std::optional<std::string> SettingMeant(const std::string& name) {
  if (name.starts_with(format::kSettingPrefix) && !format::IsUnknownSetting(name)) return {};
  for (const std::string_view prefix : {format::kSettingPrefix, std::string_view("GPU_TRACE_")}) {
    if (!absl::AsciiStrToUpper(name).starts_with(prefix)) continue;
    return Closest(name.substr(prefix.size()),
                   {format::kSettings.begin(), format::kSettings.end()});
  }
  return {};
}

bool IsSwitch(std::string_view value) {
  constexpr std::array<std::string_view, 5> kOn = {"", "1", "on", "yes", "true"};
  return format::MeansOff(value) || std::ranges::count(kOn, value) != 0;
}

}  // namespace

std::vector<std::string> MistypedSettings(const std::map<std::string, std::string>& environment) {
  std::vector<std::string> sentences;
  for (const auto& [name, value] : environment) {
    if (const auto meant = SettingMeant(name)) {
      sentences.push_back(fmt::format("{} is not a setting; did you mean {}{}?", name,
                                      format::kSettingPrefix, *meant));
    } else if (name == format::kMonitorVariable && !IsSwitch(value)) {
      sentences.push_back(
          fmt::format("{}={} leaves the monitor on; `off` turns it off.", name, value));
    }
  }
  return sentences;
}

}  // namespace gputrace
