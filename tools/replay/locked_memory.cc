#include "tools/replay/locked_memory.h"

#include <algorithm>

#include "tools/ledger/live_holdings.h"
#include "tools/replay/addresses.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

using format::kLockedMemory;

}  // namespace

void LockedMemory::Cut(uint64_t start, uint64_t end) {
  auto at = ranges_.upper_bound(start);
  if (at != ranges_.begin() && std::prev(at)->second.end > start) --at;
  while (at != ranges_.end() && at->first < end && start < end) {
    const auto [from, range] = *at;
    at = ranges_.erase(at);
    if (from < start) ranges_[from] = {start, range.tally};
    if (end < range.end) ranges_[end] = range;
    const int pieces = (from < start ? 1 : 0) + (end < range.end ? 1 : 0) - 1;
    Account& account = context_.AccountOf(kLockedMemory);
    account.Change(range.tally, context_.now, pieces,
                   std::max(from, start) - std::min(range.end, end));
    if (pieces < 0) ++account.released;
  }
}

void LockedMemory::Lock(StackId stack, const format::Acquire& record) {
  const uint64_t key = record.key.value;
  if (key == format::kLockOfEverything) {
    everything_ = {stack, (record.traits & format::kLockFuture) != 0};
    return;
  }
  if (record.size == 0) return;
  Unlock({.key = record.key, .size = record.size});
  const bool segment = key >= format::kLockOfSegment;
  Account& account = context_.AccountOf(kLockedMemory);
  account.peak_by_bytes = true;
  const auto tally =
      context_.TallyFor(account, stack, segment ? kLockedSegment : kLockedRange, false, {});
  const uint64_t end = EndOfRange(key, record.size);
  ++account.acquired;
  account.Change(tally, context_.now, 1, end - key);
  if (segment) {
    segments_[key] = {end - key, tally};
  } else {
    ranges_[key] = {end, tally};
  }
}

void LockedMemory::Unlock(const format::Release& record) {
  const uint64_t key = record.key.value;
  if (key == format::kLockOfEverything) {
    everything_.reset();
    Cut(0, UINT64_MAX);
  } else if (key < format::kLockOfSegment) {
    Cut(key, EndOfRange(key, record.size));
  } else if (const auto segment = segments_.extract(key)) {
    const auto [size, tally] = segment.mapped();
    Account& account = context_.AccountOf(kLockedMemory);
    ++account.released;
    account.Change(tally, context_.now, -1, -size);
  }
}

void LockedMemory::Describe(Scene& scene) const {
  scene.locks = LiveHoldings(context_.ledger, context_.process, kLockedMemory);
  scene.lock_of_everything = everything_;
}

void LockedMemory::Transfer(Archive& a) {
  const auto tallies = [&] { return context_.AccountOf(kLockedMemory).tallies.size(); };
  a.Each(ranges_, [&](uint64_t& start, Range& range) {
    a(start, range.end, Below(range.tally, tallies()));
  });
  a.Each(segments_,
         [&](uint64_t& key, auto& lock) { a(key, lock.first, Below(lock.second, tallies())); });
  a(everything_);
}

}  // namespace gputrace
