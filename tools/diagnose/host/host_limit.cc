#include "tools/diagnose/host/host_limit.h"

#include <algorithm>

#include "tools/ledger/less.h"
#include "tools/ledger/place_scopes.h"

namespace gputrace {

const MemoryScope* NearestLimit(const Ledger& ledger, ProcessId id, Time time) {
  const auto room = [&](const MemoryScope& scope) {
    return Less(scope.limit, scope.used.At(time));
  };
  const MemoryScope* nearest = nullptr;
  for (const MemoryScope& scope : ScopesOf(ledger, ledger.processes[id].memory.place)) {
    if (scope.limit == 0 || !scope.Holds(ledger.processes[id].memory)) continue;
    if (nearest == nullptr || room(scope) < room(*nearest)) nearest = &scope;
  }
  return nearest;
}

const MemoryScope* TightestAtPeak(const Ledger& ledger, size_t place) {
  const auto room = [](const MemoryScope& scope) {
    return Less(scope.peak.limit, scope.peak.used);
  };
  const MemoryScope* tightest = nullptr;
  for (const MemoryScope& scope : ScopesOf(ledger, place)) {
    if (scope.peak.limit == 0) continue;
    if (tightest == nullptr || room(scope) < room(*tightest)) tightest = &scope;
  }
  return tightest;
}

std::string LimitName(const MemoryScope& scope) {
  return scope.machine() ? "the machine's memory limit" : "the cgroup's memory limit";
}

Forecast HostForecast(const Blame& blame, ProcessId id, ResourceId resource, uint64_t bytes,
                      Time from, Time to) {
  Forecast forecast = {
      .resource = resource, .in_bytes = true, .measured_over = to - from, .measured_until = to};
  if (const MemoryScope* scope = NearestLimit(blame.ledger(), id, to)) {
    forecast.level = scope->used.At(to);
    forecast.limit = scope->limit;
    forecast.limit_name = LimitName(*scope);
    // Workers that come and go are no trend, so these are the ones that were there throughout.
    uint64_t by_others = 0;
    for (const ProcessId neighbour : blame.index().ProcessesOn(blame.process(id).host)) {
      const Process& other = blame.process(neighbour);
      const Series& anonymous = other.memory.anonymous;
      if (neighbour == id || !scope->Holds(other.memory) || anonymous.empty() ||
          anonymous.At(from) == 0 || anonymous.points().back().time < to - (to - from) / 10) {
        continue;
      }
      // Both halves must show it, or it is a step.
      const Time middle = from + (to - from) / 2;
      by_others += 2 * std::min(Less(anonymous.At(middle), anonymous.At(from)),
                                Less(anonymous.At(to), anonymous.At(middle)));
    }
    bytes += by_others;
  }
  if (to > from)
    forecast.per_second = static_cast<double>(bytes) * kSecond / static_cast<double>(to - from);
  return forecast;
}

}  // namespace gputrace
