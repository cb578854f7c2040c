#include "tools/diagnose/forecast.h"

#include <cmath>

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Less than a minute may be one phase of the job, and says little of ten times as long.
constexpr Time kSteadyTime = 60 * kSecond;
constexpr Time kFarAhead = 10;
// Of this many times as long it says nothing.
constexpr Time kBeyondSight = 1000;

std::string Figure(const Forecast& forecast, double value) {
  const auto whole = static_cast<uint64_t>(std::round(std::clamp(value, 0.0, 1e19)));
  return Quantity(whole, forecast.in_bytes);
}

// By the minute, unless that would round it away.
std::string RateInWords(const Forecast& forecast) {
  constexpr double kLeastShown = 5;
  const double per_minute = forecast.per_second * 60;
  if (per_minute >= kLeastShown) return Figure(forecast, per_minute) + " a minute";
  if (per_minute * 60 >= kLeastShown) return Figure(forecast, per_minute * 60) + " an hour";
  return Figure(forecast, per_minute * 60 * 24) + " a day";
}

}  // namespace

Forecast WithinSight(Forecast forecast) {
  const Time seen = forecast.measured_over;
  if (seen != 0 && seen < kSteadyTime && forecast.TimeLeft() > kBeyondSight * seen)
    forecast.limit = 0;
  return forecast;
}

std::string Describe(const Forecast& forecast, std::string_view subject) {
  std::string text = fmt::format("{} grows by {}", subject, RateInWords(forecast));
  const Time seen = forecast.measured_over;
  const auto left = forecast.TimeLeft();
  const std::string limit = fmt::format("{} of {}", forecast.limit_name,
                                        Figure(forecast, static_cast<double>(forecast.limit)));
  if (left == 0) {
    text += ", and has met " + limit;
  } else if (left) {
    text += fmt::format(", and at that rate meets {} in {}", limit, Duration(*left));
  }
  if (seen != 0 && seen < kSteadyTime && (seen < kSecond || !left || *left > kFarAhead * seen))
    text += fmt::format(" (a rough figure, from only {} of growth)", Duration(seen));
  return text + ".";
}

}  // namespace gputrace
