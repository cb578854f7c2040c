// Where a running job stands: what it holds against its limits, and what is growing.
#pragma once

#include <vector>

#include "tools/diagnose/growth/trends.h"

namespace gputrace {

struct Gauge {
  ProcessId process = 0;
  uint64_t held = 0;  // The process's own part of the forecast's level.
  Forecast forecast;
  std::string scope;      // Equal for gauges of the very same limit.
  double per_second = 0;  // The process's own part of the forecast's rate.
};

struct LiveView {
  bool running = false;
  std::vector<Gauge> gauges;   // The most urgent first.
  std::vector<Trend> growing;  // Likewise.
};

LiveView ViewOf(const Blame& blame);

}  // namespace gputrace
