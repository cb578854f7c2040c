#include "tools/monitor/look_pace.h"

#include "tests/catch.h"
#include "tools/ledger/time.h"

namespace gputrace {
namespace {

// How many checks a process gets in so many seconds, with a sample in each.
uint64_t ChecksOf(uint64_t seconds, auto memory_at) {
  LookPace pace(0, false);
  uint64_t checks = 0;
  for (uint64_t second = 1; second <= seconds; ++second) {
    pace.Add({.memory = memory_at(second)});
    if (!pace.IsDue(second * kSecond)) continue;
    pace.NoteChecked(second * kSecond);
    ++checks;
  }
  return checks;
}

TEST_CASE("a day of steady growth takes few checks, and a day of steps hardly any") {
  constexpr uint64_t kDay = 86'400;
  const uint64_t growing = ChecksOf(kDay, [](uint64_t second) { return (1000 + second) << 20; });
  CHECK(growing > 10);
  CHECK(growing < 60);
  CHECK(ChecksOf(kDay, [](uint64_t second) { return (1000 + second % 3 * 500) << 20; }) <= 2);
}

}  // namespace
}  // namespace gputrace
