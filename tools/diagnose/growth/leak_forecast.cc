#include "tools/diagnose/growth/leak_forecast.h"

#include <algorithm>

#include "tools/diagnose/forecast.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// Other leaks that add less than this are not worth a mention.
constexpr double kNoticeableHelp = 1.05;

double Rate(const Leak& leak, bool in_bytes) {
  return static_cast<double>(Weight(leak.gain, in_bytes ? Order::kByBytes : Order::kByCount)) *
         kSecond / static_cast<double>(std::max<Time>(leak.to - leak.from, 1));
}

// What the process held as its work ended. It may have freed much since, the leaks included. Its
// peak tells, unless that was an earlier burst.
Amount HeldAtEnd(const Account& account, const std::vector<const Tally*>& leaking) {
  const auto most = [&](uint64_t Amount::* part) {
    uint64_t leaked = 0;
    uint64_t at_peak = 0;
    uint64_t left = 0;
    for (const Tally* tally : leaking) {
      leaked += tally->peak.*part;
      at_peak += account.AtPeak(*tally).*part;
      left += tally->live.*part;
    }
    const bool peak_is_late = at_peak >= leaked - leaked / 10;
    return leaked +
           (peak_is_late ? Less(account.peak.*part, at_peak) : Less(account.live.*part, left));
  };
  return {most(&Amount::count), most(&Amount::bytes)};
}

bool MatterByBytes(const Leak& leak) {
  return leak.gain.bytes != 0 && leak.resource->size != Resource::Size::kForeign;
}

}  // namespace

LeakForecasts::LeakForecasts(const Blame& blame, const std::vector<std::vector<Leak>>& stories)
    : blame_(blame) {
  std::map<std::pair<ProcessId, ResourceId>, std::vector<const Tally*>> leaking;
  for (const auto& story : stories) {
    for (const Leak& leak : story)
      std::ranges::copy(leak.tallies, std::back_inserter(leaking[{leak.process, leak.resource}]));
  }
  for (const auto& story : stories) {
    for (const Leak& leak : story) {
      std::vector<Ceiling>& ceilings = ceilings_[&leak];
      if (leak.tallies.empty() || leak.excuse != Excuse::kNone) continue;
      const Amount held = HeldAtEnd(*FindAccount(blame.process(leak.process), leak.resource),
                                    leaking[{leak.process, leak.resource}]);
      const Tally* largest =
          std::ranges::max(leak.tallies, {}, [](const Tally* tally) { return tally->peak.count; });
      ceilings = CeilingsOf(blame, leak.process, leak.resource, held, *largest);
      // A running thread may be a joinable one too, and has only one stack.
      if (leak.resource == resources::kJoinableThread && story[0].resource == resources::kThread &&
          leak.gain.count < 2 * story[0].gain.count) {
        ceilings.clear();
      }
      for (const Ceiling& ceiling : ceilings) by_scope_[ceiling.scope].push_back(&leak);
    }
  }
}

// Workers that leak one after the other do not add up.
double LeakForecasts::JointRate(const Leak& leak, const Ceiling& ceiling) const {
  const Time late = leak.to - (leak.to - leak.from) / 3;
  double rate = 0;
  for (const Leak* other : by_scope_.at(ceiling.scope)) {
    if (other->from <= late && late <= other->to) rate += Rate(*other, ceiling.in_bytes);
  }
  return rate;
}

LeakForecasts::Outlook LeakForecasts::Of(const std::vector<Leak>& story) const {
  const Leak* teller = story.data();
  const bool in_bytes = MatterByBytes(*teller);
  Forecast first = {.resource = teller->resource,
                    .in_bytes = in_bytes,
                    .per_second = Rate(*teller, in_bytes),
                    .level = in_bytes ? teller->amount.bytes : teller->amount.count};
  if (teller->resource == resources::kPinnedMemory) {
    first = HostForecast(blame_, teller->process, teller->resource, teller->gain.bytes,
                         teller->from, teller->to);
  }
  for (const Leak& leak : story) {
    for (const Ceiling& ceiling : ceilings_.at(&leak)) {
      const Forecast forecast = {leak.resource, ceiling.in_bytes, JointRate(leak, ceiling),
                                 ceiling.level, ceiling.limit,    ceiling.name};
      if (forecast.TimeLeft().value_or(INT64_MAX) >= first.TimeLeft().value_or(INT64_MAX)) continue;
      first = forecast;
      teller = &leak;
    }
  }
  first.measured_over = teller->to - teller->from;
  const bool helped = first.per_second > kNoticeableHelp * Rate(*teller, first.in_bytes);
  return {WithinSight(std::move(first)), helped};
}

}  // namespace gputrace
