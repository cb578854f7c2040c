#include "tools/read/stretch.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "spdlog/fmt/fmt.h"
#include "tools/read/merge.h"
#include "tools/read/run_clock.h"

namespace gputrace {
namespace {

constexpr std::array kDateFormats = {"%Y-%m-%dT%H:%M:%E*S%Ez", "%Y-%m-%dT%H:%M:%E*S",
                                     "%Y-%m-%dT%H:%M",         "%Y-%m-%d %H:%M:%E*S",
                                     "%Y-%m-%d %H:%M",         "%Y-%m-%d"};

// Any segment may hold the last record, since threads fill theirs at their own pace. Only the
// records' times are decoded.
uint64_t LastTimeIn(const TraceFile& file) {
  uint64_t last = 0;
  SegmentReader reader(file);
  while (const auto segment = reader.Next()) {
    for (format::Decoder decoder(segment->records, segment->start_time); decoder.Next();)
      last = std::max({last, decoder.time(), segment->not_before});
  }
  return last;
}

Time EndOf(const Trace& trace) {
  const RunStart start(trace);
  Time end = 0;
  ForEachClock(trace.files, [&](std::span<const TraceFile> files) {
    const RunClock clock(start, files[0].header);
    for (const TraceFile& file : files) end = std::max(end, clock(LastTimeIn(file)));
  });
  return end;
}

// Abseil knows neither days nor "min", which reports print, nor a bare number.
std::optional<Time> ParseLength(std::string text) {
  std::erase(text, ' ');
  if (text.empty() || !(absl::ascii_isdigit(text[0]) || text[0] == '.')) return std::nullopt;
  if (const size_t at = text.find("min"); at != std::string::npos) text.erase(at + 1, 2);
  double days = 0;
  if (const size_t at = text.find('d'); at != std::string::npos) {
    if (!absl::SimpleAtod(text.substr(0, at), &days)) return std::nullopt;
    text = at + 1 < text.size() ? text.substr(at + 1) : "0";
  } else if (text.find_first_not_of("0123456789.") == std::string::npos) {
    text += 's';
  }
  absl::Duration rest;
  if (!absl::ParseDuration(text, &rest) || rest < absl::ZeroDuration()) return std::nullopt;
  return absl::ToInt64Nanoseconds(rest + absl::Hours(24 * days));
}

absl::StatusOr<Time> ParseBound(const char* option, const std::string& text, const Trace& trace) {
  if (const auto length = ParseLength(text)) return *length;
  if (const auto length = text[0] == '-' ? ParseLength(text.substr(1)) : std::nullopt)
    return std::max<Time>(EndOf(trace) - *length, 0);
  for (const char* date_format : kDateFormats) {
    absl::Time date;
    if (!absl::ParseTime(date_format, text, absl::LocalTimeZone(), &date, nullptr)) continue;
    const auto start = [](const TraceFile& file) { return file.header.wall_time; };
    const uint64_t first = start(*std::ranges::min_element(trace.files, {}, start));
    return std::max<Time>(
        absl::ToInt64Nanoseconds(date - absl::FromUnixNanos(static_cast<int64_t>(first))), 0);
  }
  return absl::InvalidArgumentError(fmt::format(
      "{} {} is not a time; give 90s, 1h30m or 2d since the start, -10m before the end, "
      "or 2026-01-31T03:00.",
      option, text));
}

}  // namespace

absl::StatusOr<Stretch> ParseStretch(const std::string& from, const std::string& to,
                                     const Trace& trace) {
  Stretch stretch;
  for (const auto& [option, text, bound] :
       {std::tuple("--from", &from, &stretch.from), std::tuple("--to", &to, &stretch.to)}) {
    if (text->empty()) continue;
    const auto time = ParseBound(option, *text, trace);
    if (!time.ok()) return time.status();
    *bound = *time;
  }
  if (stretch.from < stretch.to) return stretch;
  return absl::InvalidArgumentError(
      to.empty() ? fmt::format("--from {} is after the run's end.", from)
                 : fmt::format("--to {} is not after {}.", to,
                               from.empty() ? "the run's start" : "--from " + from));
}

}  // namespace gputrace
