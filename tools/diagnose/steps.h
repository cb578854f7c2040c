// The steps of a process that marks none, by the rhythm of its model, its optimizer or its loader.
#pragma once

#include <optional>

#include "tools/ledger/ledger.h"

namespace gputrace {

// Nothing unless it has taken a few.
inline std::optional<MarkSeries> UnmarkedSteps(const Process& process) {
  constexpr uint64_t kLeastSteps = 3;
  const Training& training = process.training;
  for (const auto& [series, unit] : {std::pair(&training.steps, "step"),
                                     {&training.updates, "step"},
                                     {&training.batches, "batch"}}) {
    if (series->empty() || series->points().back().value < kLeastSteps) continue;
    MarkSeries steps = {.unit = unit};
    for (const Series::Point& point : series->points())
      steps.kept.push_back({.ordinal = point.value, .time = point.time, .end = point.time});
    return steps;
  }
  return std::nullopt;
}

}  // namespace gputrace
