#include "tools/views/live_view.h"

#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/headroom.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// What is far from any limit and not growing would only crowd the screen.
constexpr double kLeastShareOfLimit = 0.01;

double ShareOfLimit(const Forecast& forecast) {
  return forecast.limit == 0
             ? 0
             : static_cast<double>(forecast.level) / static_cast<double>(forecast.limit);
}

// Lower is more urgent: what runs out first, then what grows with no limit, then the fullest.
auto Calm(const Forecast& forecast) {
  return std::tuple(forecast.TimeLeft().value_or(INT64_MAX), forecast.per_second == 0,
                    -ShareOfLimit(forecast));
}

// Against the most urgent of the resource's limits.
Gauge GaugeOf(const Blame& blame, ProcessId id, ResourceId resource, const Account& account,
              const std::vector<Trend>& trends) {
  const auto gauge = [&](const Ceiling& ceiling) {
    const uint64_t held = ceiling.in_bytes ? account.live.bytes : account.live.count;
    double rate = 0;
    for (const Trend& trend : trends) {
      if (trend.holder.resource == resource)
        rate += ceiling.in_bytes ? trend.bytes_per_second : trend.count_per_second;
    }
    return Gauge{id,
                 held,
                 {resource, ceiling.in_bytes, rate, std::max(ceiling.level, held), ceiling.limit,
                  ceiling.name},
                 ceiling.scope};
  };
  std::vector<Gauge> gauges;
  std::ranges::transform(CeilingsOf(blame, id, resource), std::back_inserter(gauges), gauge);
  if (gauges.empty()) return gauge({.in_bytes = resource->in_bytes()});
  return std::ranges::min(gauges, {}, [](const Gauge& at) { return Calm(at.forecast); });
}

// Anonymous memory: what the kernel can take back, such as the pages of mapped files, is left out.
Gauge HostGauge(const Blame& blame, ProcessId id) {
  const Series& own = blame.process(id).memory.anonymous;
  const Time now = blame.ledger().end;
  Gauge gauge = {id, own.At(now), {resources::kHostMemory, true, RateOf(own), own.At(now)}};
  if (const MemoryScope* scope = NearestLimit(blame.ledger(), id, now)) {
    gauge.forecast.level = scope->used.At(now);
    gauge.forecast.limit = scope->limit;
    gauge.forecast.limit_name = LimitName(*scope);
    gauge.scope = std::to_string(scope->place) + scope->path;
  }
  return gauge;
}

// Processes that grow under one limit meet it together.
void ShareRates(std::vector<Gauge>& gauges) {
  std::map<std::string, double> rates;
  for (Gauge& gauge : gauges) rates[gauge.scope] += gauge.per_second = gauge.forecast.per_second;
  for (Gauge& gauge : gauges) {
    if (!gauge.scope.empty() && gauge.per_second > 0)
      gauge.forecast.per_second = rates[gauge.scope];
  }
}

}  // namespace

LiveView ViewOf(const Blame& blame) {
  LiveView view;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const Process& process = blame.process(id);
    if (!process.ending.traced_on()) continue;
    view.running = true;
    std::vector<Trend> trends = TrendsOf(blame, id);
    std::erase_if(trends, [](const Trend& trend) { return trend.per_second() == 0; });
    for (const auto& [resource, account] : AccountsOf(process)) {
      const Gauge gauge = GaugeOf(blame, id, resource, account, trends);
      const bool notable = resource == resources::kFd || gauge.forecast.per_second > 0 ||
                           ShareOfLimit(gauge.forecast) >= kLeastShareOfLimit;
      if (gauge.held != 0 && notable) view.gauges.push_back(gauge);
    }
    if (!process.memory.anonymous.empty()) view.gauges.push_back(HostGauge(blame, id));
    std::ranges::move(trends, std::back_inserter(view.growing));
  }
  ShareRates(view.gauges);
  std::ranges::stable_sort(view.gauges, {}, [](const Gauge& at) { return Calm(at.forecast); });
  std::ranges::stable_sort(view.growing, std::greater(),
                           [](const Trend& trend) { return trend.per_second() / trend.Step(); });
  return view;
}

}  // namespace gputrace
