// The names of all of gputrace's environment variables.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace gputrace::format {

inline constexpr std::string_view kSettingPrefix = "GPUTRACE_";

// What follows the prefix: in those that users set, and in those that gputrace sets for itself.
inline constexpr auto kSettings =
    std::to_array<std::string_view>({"DIR", "RUN", "MONITOR", "SUPPRESSIONS", "SPOOL", "HEAP",
                                     "HEAP_SEED", "MAX_SIZE", "START", "METRICS"});
inline constexpr auto kOwnSettings =
    std::to_array<std::string_view>({"NAMED", "SEAT", "SPOOLED", "WARNED", "ATTACH", "JOB_PID"});

constexpr bool IsUnknownSetting(std::string_view name) {
  if (!name.starts_with(kSettingPrefix)) return false;
  name.remove_prefix(kSettingPrefix.size());
  return std::ranges::count(kSettings, name) + std::ranges::count(kOwnSettings, name) == 0;
}

}  // namespace gputrace::format
