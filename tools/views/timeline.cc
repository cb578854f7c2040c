#include "tools/views/timeline.h"

#include <algorithm>
#include <functional>

namespace gputrace {
namespace {

// As many colours as can be told apart.
constexpr size_t kLayersKept = 7;
// Less than about a pixel.
constexpr uint64_t kLeastShare = 200;

// The first step at which it has nine tenths of its peak.
ptrdiff_t FilledAt(const Layer& layer) {
  const uint64_t nearly = layer.peak() - layer.peak() / 10;
  return std::ranges::find_if(layer.values, [&](uint64_t value) { return value >= nearly; }) -
         layer.values.begin();
}

}  // namespace

void SetSpan(Timeline& timeline, Time from, Time to, Time anchor) {
  timeline.from = from;
  timeline.to = std::max(to, from + 1);
  // Both being powers of two, steps and the cells of a history fall together.
  Time& step = timeline.step = kMillisecond;
  while ((timeline.to - from) / step >= History::kCells) step *= 2;
  timeline.origin = from - ((from - anchor) % step + step) % step;
  timeline.steps = (timeline.to - timeline.origin) / step + 1;
}

std::vector<uint64_t> TotalsOf(const Timeline& timeline) {
  std::vector<uint64_t> totals(timeline.steps);
  for (const Layer& layer : timeline.layers)
    std::ranges::transform(totals, layer.values, totals.begin(), std::plus());
  return totals;
}

void Cap(Timeline& timeline, uint64_t most) {
  const std::vector<uint64_t> totals = TotalsOf(timeline);
  for (size_t i = 0; i < timeline.steps; ++i) {
    if (totals[i] <= most) continue;
    // Rounding the running sum, and not each layer, leaves the total exact.
    __uint128_t sum = 0;
    uint64_t given = 0;
    for (Layer& layer : timeline.layers) {
      sum += layer.values[i];
      layer.values[i] = static_cast<uint64_t>(sum * most / totals[i]) - given;
      given += layer.values[i];
    }
  }
}

void Arrange(Timeline& timeline, std::string rest) {
  const uint64_t least = std::ranges::max(TotalsOf(timeline)) / kLeastShare;
  std::vector<std::pair<uint64_t, Layer*>> by_peak;
  by_peak.reserve(timeline.layers.size());
  for (Layer& layer : timeline.layers) by_peak.emplace_back(layer.peak(), &layer);
  std::ranges::stable_sort(by_peak, std::greater(), [](const auto& entry) {
    return std::pair(entry.second->blamed, entry.first);
  });
  Layer others = {.kind = Layer::Kind::kRest, .label = std::move(rest)};
  others.values.resize(timeline.steps);
  std::vector<Layer> kept;
  for (const auto& [peak, layer] : by_peak) {
    if (peak == 0) continue;
    if (layer->kind == Layer::Kind::kIdle ||
        (layer->kind == Layer::Kind::kHeld && kept.size() < kLayersKept &&
         (layer->blamed || peak > least))) {
      kept.push_back(std::move(*layer));
    } else {
      std::ranges::transform(others.values, layer->values, others.values.begin(), std::plus());
    }
  }
  std::ranges::stable_sort(kept, {}, [](const Layer& layer) {
    return std::tuple(layer.kind, layer.blamed, FilledAt(layer));
  });
  if (others.peak() != 0) kept.insert(kept.begin(), std::move(others));
  timeline.layers = std::move(kept);
}

}  // namespace gputrace
