#include "tools/ledger/stall.h"

#include <algorithm>

namespace gputrace {
namespace {

// A job that fails may stall again on its way out, as when it joins its workers.
constexpr size_t kStallsKept = 3;
constexpr size_t kOutlastedKept = 32;

}  // namespace

Stall& Stalls::Add(Stall stall) {
  if (stall.moving) return glimpse.emplace(std::move(stall));
  if (!latest.empty() && !latest.back().ended) {
    stall.since = std::min(stall.since, latest.back().since);
    latest.pop_back();
  }
  if (latest.size() >= kStallsKept) latest.erase(latest.begin());
  return latest.emplace_back(std::move(stall));
}

void Stalls::End(Time time, const StackTable& stacks) {
  if (latest.empty() || latest.back().ended) return;
  latest.back().ended = std::max(time, latest.back().since);
  if (latest.size() < 2 || latest[latest.size() - 2].main() == nullptr) return;
  // The one that ends now may have ended in failure. The one before it did not.
  const Stall& earlier = latest[latest.size() - 2];
  const StackId stack = earlier.main()->stack;
  const Time length = earlier.ended.value_or(earlier.since) - earlier.since;
  const auto same = std::ranges::find(outlasted, stacks.PathOf(stack),
                                      [&](const auto& at) { return stacks.PathOf(at.first); });
  if (same != outlasted.end()) {
    same->second = std::max(same->second, length);
  } else {
    outlasted.emplace_back(stack, length);
  }
  if (outlasted.size() > kOutlastedKept)
    outlasted.erase(std::ranges::min_element(outlasted, {}, &std::pair<StackId, Time>::second));
}

}  // namespace gputrace
