#include "tools/monitor/signal_sieve.h"

#include <algorithm>
#include <csignal>

namespace gputrace {
namespace {

constexpr uint64_t kBetweenLooksAtSender = 10 * kMillisecond;

// The kernel queues each real-time signal. Of any other it keeps one, so a sighting can stand for
// several reports.
bool IsQueued(const Signal& signal) { return signal.number >= SIGRTMIN; }

bool AreAlike(const Signal& a, const Signal& b) {
  return a.number == b.number && (!IsQueued(a) || a.value == b.value);
}

// A stop and a continuation each discard the other, if that is still pending.
bool Undoes(int later, int earlier) {
  const auto stops = [](int n) { return n == SIGTSTP || n == SIGTTIN || n == SIGTTOU; };
  return (later == SIGCONT && stops(earlier)) || (stops(later) && earlier == SIGCONT);
}

}  // namespace

void SignalSieve::Report(const Signal& signal) {
  auto sighting = std::ranges::find_if(sightings_, [&](const Waiting& seen) {
    return AreAlike(seen.signal, signal) && !seen.matched;
  });
  if (sighting != sightings_.end()) {
    sighting->matched = true;
    return ForgetSpent();
  }
  const bool merged = std::ranges::any_of(sightings_, [&](const Waiting& seen) {
    return AreAlike(seen.signal, signal) && seen.signal.sender == signal.sender;
  });
  // A witness that was kept waiting has lost it to a later one, whose own report is still to come.
  const bool undone = std::ranges::any_of(sightings_, [&](const Waiting& seen) {
    return !seen.matched && seen.signal.time >= signal.time &&
           Undoes(seen.signal.number, signal.number);
  });
  if (!merged && !undone) reports_.push_back({signal, signal.time + kSignalSpread});
}

void SignalSieve::Sight(const Signal& signal) {
  bool matched = false;
  for (auto report = reports_.begin(); report != reports_.end();) {
    const Signal& held = report->signal;
    const bool same =
        AreAlike(held, signal) && (!matched || (!IsQueued(held) && held.sender == signal.sender));
    matched |= same;
    report = same || Undoes(signal.number, held.number) ? reports_.erase(report) : report + 1;
  }
  sightings_.push_back({signal, signal.time + kSignalSpread, matched});
  ForgetSpent();
}

void SignalSieve::ForgetSpent() {
  std::erase_if(sightings_, [&](const Waiting& seen) {
    if (!seen.matched) return seen.asked >= seen.until && reported_until_ >= seen.until;
    return IsQueued(seen.signal) || reported_until_ >= seen.signal.time;
  });
}

void SignalSieve::ReportedUntil(uint64_t time) {
  reported_until_ = std::max(reported_until_, time);
  ForgetSpent();
}

bool SignalSieve::HasWaited(Waiting& waiting, uint64_t now) const {
  if (now < waiting.until) return false;
  if (now >= waiting.signal.time + kLongestSignalSpread || !is_busy_(waiting.signal.sender))
    return true;
  waiting.until = now + kBetweenLooksAtSender;
  return false;
}

bool SignalSieve::AsksForReports(uint64_t now) {
  bool asks = false;
  for (Waiting& seen : sightings_) {
    if (seen.asked != 0 && (seen.asked >= seen.until || !HasWaited(seen, now))) continue;
    seen.asked = now;
    asks = true;
  }
  return asks;
}

std::optional<Signal> SignalSieve::TakeDue(uint64_t now) {
  if (reports_.empty() || !HasWaited(reports_.front(), now)) return std::nullopt;
  const Signal due = reports_.front().signal;
  reports_.pop_front();
  // Two that came apart must leave apart, or the second would merge with the first.
  if (!reports_.empty() && !IsQueued(due)) {
    Waiting& next = reports_.front();
    const uint64_t apart = next.signal.time - std::min(next.signal.time, due.time);
    next.until = std::max(next.until, now + std::min(apart, kSignalSpread) / 2);
  }
  return due;
}

uint64_t SignalSieve::NextEvent() const {
  uint64_t next = reports_.empty() ? UINT64_MAX : reports_.front().until;
  for (const Waiting& seen : sightings_) {
    if (seen.asked < seen.until) next = std::min(next, seen.until);
  }
  return next;
}

}  // namespace gputrace
