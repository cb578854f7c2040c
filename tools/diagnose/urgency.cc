#include "tools/diagnose/urgency.h"

#include <algorithm>

namespace gputrace {
namespace {

// A wait that might yet end. The usual timeouts are 10 and 30 minutes.
constexpr Time kLongWait = 120 * kSecond;
// Growth must have taken a third of its room, which leaves twice as long as it has lasted.
constexpr double kLeastHorizon = 2;
// Growth that keeps step with training is no loading, nor is any that lasts for half an hour. The
// horizon then widens with the time watched, so that an hour tells of the next four days.
constexpr Time kLongestLoading = 1800 * kSecond;
constexpr double kWatchPerHorizon = 20.0 * kSecond;
constexpr double kMostHorizon = 100;

}  // namespace

std::optional<Time> TimeUntilUrgent(const Finding& finding, Time now) {
  if (finding.severity == Severity::kNote || finding.failure) return std::nullopt;
  if (!finding.waits.empty()) {
    if (finding.severity == Severity::kError) return 0;
    return std::max<Time>(finding.time + kLongWait - now, 0);
  }
  const auto left = finding.forecast ? finding.forecast->TimeLeft() : std::nullopt;
  if (!left) return std::nullopt;
  const auto watched = static_cast<double>(finding.forecast->measured_over);
  const bool lasts =
      !finding.growth_per.empty() || finding.forecast->measured_over >= kLongestLoading;
  const double horizon =
      lasts ? std::clamp(watched / kWatchPerHorizon, kLeastHorizon, kMostHorizon) : kLeastHorizon;
  return static_cast<Time>(std::max(static_cast<double>(*left) - horizon * watched, 0.0) /
                           (1 + horizon));
}

}  // namespace gputrace
