#include "tools/diagnose/urgency.h"

#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr Time kUrgencyMinute = 60 * kSecond;

// It has grown by one each second for `watched`, and has room for `left` more.
Finding GrowthOf(Time watched, Time left, bool in_step = false) {
  Finding finding = {.cause = &causes::kFdLeak, .severity = Severity::kWarning};
  finding.forecast = {.per_second = 1,
                      .level = static_cast<uint64_t>(watched / kSecond),
                      .limit = static_cast<uint64_t>((watched + left) / kSecond),
                      .measured_over = watched};
  if (in_step) finding.growth_per = {{"step"}};
  return finding;
}

TEST_CASE("Growth is urgent once it has taken a third of its room") {
  CHECK(TimeUntilUrgent(GrowthOf(10 * kSecond, 20 * kSecond), 0) == 0);
  CHECK(TimeUntilUrgent(GrowthOf(10 * kSecond, 80 * kSecond), 0) == 20 * kSecond);
}

TEST_CASE("The first hour tells of the second night") {
  CHECK(TimeUntilUrgent(GrowthOf(40 * kUrgencyMinute, 40 * 60 * kUrgencyMinute), 0) == 0);
}

TEST_CASE("Ten minutes of growth may be loading, unless they keep step with training") {
  CHECK(TimeUntilUrgent(GrowthOf(10 * kUrgencyMinute, 120 * kUrgencyMinute), 0) > 0);
  CHECK(TimeUntilUrgent(GrowthOf(10 * kUrgencyMinute, 120 * kUrgencyMinute, true), 0) == 0);
}

TEST_CASE("A note is never urgent, nor is growth with no limit") {
  Finding note = GrowthOf(10 * kSecond, kSecond);
  note.severity = Severity::kNote;
  CHECK(!TimeUntilUrgent(note, 0));
  Finding unlimited = GrowthOf(10 * kSecond, kSecond);
  unlimited.forecast->limit = 0;
  CHECK(!TimeUntilUrgent(unlimited, 0));
}

TEST_CASE("A wait that might yet end is given two minutes, and a deadlock none") {
  Finding hang = {.cause = &causes::kStalled, .severity = Severity::kWarning, .waits = {{}}};
  CHECK(TimeUntilUrgent(hang, kUrgencyMinute) == kUrgencyMinute);
  CHECK(TimeUntilUrgent(hang, 2 * kUrgencyMinute) == 0);
  hang.severity = Severity::kError;
  CHECK(TimeUntilUrgent(hang, kSecond) == 0);
}

}  // namespace
}  // namespace gputrace
