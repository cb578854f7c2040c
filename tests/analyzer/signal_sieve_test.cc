// Which signals `gputrace run` passes on, in orders and at times that a live test cannot arrange.
#include "tools/monitor/signal_sieve.h"

#include <csignal>
#include <vector>

#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr int kSender = 7;
constexpr uint64_t kSentAt = kSecond;
constexpr uint64_t kLongAfter = 60 * kSecond;

Signal Sent(int number, uint64_t after = 0, int sender = kSender, uint64_t value = 0) {
  return {.number = number, .sender = sender, .value = value, .time = kSentAt + after};
}

SignalSieve SieveOfIdleSenders() {
  return SignalSieve([](int) { return false; });
}

size_t PassedOn(SignalSieve& sieve, uint64_t after = kLongAfter) {
  size_t count = 0;
  for (uint64_t now = kSentAt; now <= kSentAt + after; now += 10 * kMillisecond) {
    while (sieve.TakeDue(now)) ++count;
  }
  return count;
}

// The witness asks, and `gputrace run` answers at once.
void Settle(SignalSieve& sieve, uint64_t after) {
  if (sieve.AsksForReports(kSentAt + after)) sieve.ReportedUntil(kSentAt + after);
}

TEST_CASE("A signal that the witness does not get is passed on, once its time is up") {
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Report(Sent(SIGTERM));
  sieve.Sight(Sent(SIGINT));
  CHECK(PassedOn(sieve, kSignalSpread - 1) == 0);
  CHECK(PassedOn(sieve) == 1);
}

TEST_CASE("A stop that a late witness has lost to the group's continuation is not passed on") {
  SignalSieve sieve = SieveOfIdleSenders();
  const bool stop_came_first = GENERATE(true, false);
  sieve.Sight(Sent(SIGCONT, 30));
  sieve.Report(Sent(stop_came_first ? SIGTSTP : SIGCONT, 10));
  sieve.Report(Sent(stop_came_first ? SIGCONT : SIGTSTP, 20));
  CHECK(PassedOn(sieve) == (stop_came_first ? 0 : 1));
}

TEST_CASE("A signal to each process in turn is not passed on, whoever sends which") {
  SignalSieve sieve = SieveOfIdleSenders();
  if (GENERATE(false, true)) {
    sieve.Report(Sent(SIGTERM));
    sieve.Sight(Sent(SIGTERM, kSignalSpread / 2, kSender + 1));
  } else {
    sieve.Sight(Sent(SIGTERM));
    Settle(sieve, 0);
    sieve.Report(Sent(SIGTERM, kSignalSpread / 2, kSender + 1));
  }
  CHECK(PassedOn(sieve) == 0);
}

TEST_CASE("A sender that waits for a core is waited for, but not for ever") {
  SignalSieve sieve([](int pid) { return pid == kSender; });
  sieve.Report(Sent(SIGTERM));
  CHECK(PassedOn(sieve, kLongestSignalSpread / 2) == 0);
  CHECK(PassedOn(sieve, kLongestSignalSpread + kSignalSpread) == 1);
}

TEST_CASE("What timeout sends to its child and then to the group is one signal") {
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Report(Sent(SIGTERM));
  sieve.Sight(Sent(SIGTERM, 1));
  sieve.Report(Sent(SIGTERM, 2));
  CHECK(PassedOn(sieve) == 0);
}

TEST_CASE("A signal to the group does not hide the next, to gputrace alone") {
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Sight(Sent(SIGINT));
  sieve.Report(Sent(SIGINT));
  Settle(sieve, 1);
  sieve.Report(Sent(SIGINT, 2));
  CHECK(PassedOn(sieve) == 1);
}

TEST_CASE("A sighting is kept until gputrace has answered, however long it was stopped") {
  const bool answered = GENERATE(false, true);
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Sight(Sent(SIGINT));
  REQUIRE(sieve.AsksForReports(kSentAt + kLongAfter));
  if (answered) sieve.ReportedUntil(kSentAt + kLongAfter);
  sieve.Report(Sent(SIGINT, kLongAfter));
  CHECK(PassedOn(sieve, 2 * kLongAfter) == (answered ? 1 : 0));
}

TEST_CASE("Real-time signals are matched one for one, by value") {
  SignalSieve sieve = SieveOfIdleSenders();
  for (const uint64_t value : {1, 2, 2}) sieve.Report(Sent(SIGRTMIN, 0, kSender, value));
  sieve.Sight(Sent(SIGRTMIN, 0, kSender, 2));
  std::vector<uint64_t> values;
  while (const auto due = sieve.TakeDue(kSentAt + kLongAfter)) values.push_back(due->value);
  CHECK(values == std::vector<uint64_t>{1, 2});
}

TEST_CASE("Two signals that came apart leave apart, even if both are overdue") {
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Report(Sent(SIGINT));
  sieve.Report(Sent(SIGINT, 20 * kMillisecond));
  CHECK(sieve.TakeDue(kSentAt + kLongAfter));
  CHECK(!sieve.TakeDue(kSentAt + kLongAfter));
  CHECK(sieve.TakeDue(sieve.NextEvent()));
}

TEST_CASE("A stop that is held back does not overtake the group's continuation") {
  SignalSieve sieve = SieveOfIdleSenders();
  sieve.Report(Sent(SIGTSTP));
  sieve.Sight(Sent(SIGCONT, 1));
  sieve.Report(Sent(SIGCONT, 1));
  CHECK(PassedOn(sieve) == 0);
}

}  // namespace
}  // namespace gputrace
