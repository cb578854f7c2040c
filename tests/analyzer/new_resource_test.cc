// A resource of which the analyzer knows only what its hooks record.
#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr uint8_t kMakesTimers = 7;

struct TimerJob {
  void Make(uint64_t key) {
    job.Write(format::Acquire{job.Call("timer_create", "timer"), job.Line(kMakesTimers), {key}});
    run.Wait(kSecond);
  }
  void Destroy(uint64_t key) {
    job.Write(format::Release{job.Call("timer_delete", "timer"), {key}});
  }
  void Refuse(uint64_t error) {
    job.Write(format::Refuse{job.Call("timer_create", "timer"), job.Line(9), error});
  }
  void Keep(uint64_t count) {
    for (uint64_t key = 1; key <= count; ++key) Make(key);
  }

  ScriptedRun run;
  Script& job = run.Start(10);
};

TEST_CASE("A new resource is counted, and is no finding if it is given back") {
  TimerJob timers;
  for (uint64_t key = 1; key <= 50; ++key) {
    timers.Make(key);
    timers.Destroy(key);
  }
  timers.job.Exit();
  const Report report = ReportOf(timers.run);
  CHECK(KindsOf(report).empty());
  const auto row = std::ranges::find(report.resources, ResourceId("timer"), &ResourceRow::resource);
  REQUIRE(row != report.resources.end());
  CHECK(std::tuple(row->acquired, row->released, row->peak.count) == std::tuple(50, 50, 1));
}

TEST_CASE("A new resource leaks") {
  TimerJob timers;
  timers.Keep(50);
  timers.job.Exit();
  const Report report = ReportOf(timers.run, Subject::kLeaks);
  REQUIRE(KindsOf(report) == "warning leak");
  CHECK(report.findings[0].summary == "Leak: 50 timers and still growing (pid 10)");
  CHECK(report.findings[0].holders.at(0).site.line == kMakesTimers);
}

TEST_CASE("A new resource runs out by its own name, with its leak as an effect") {
  TimerJob timers;
  timers.Keep(50);
  timers.Refuse(GENERATE(ENOSPC, EAGAIN, ENOMEM));
  timers.job.Exit(1);
  if (GENERATE(false, true)) REQUIRE(FoldSoFar(timers.run));
  const Report report = ReportOf(timers.run);
  REQUIRE(KindsOf(report) == "error limit");
  const Finding& finding = report.findings[0];
  CHECK(finding.summary.starts_with("Out of timers: timer_create failed with E"));
  CHECK(finding.failure->site.line == 9);
  CHECK(finding.holders.at(0).site.line == kMakesTimers);
  CHECK(finding.holders[0].amount.count == 50);
  CHECK(finding.effects.at(0).Is(kinds::kLeak));
}

TEST_CASE("Any other error of a new resource is no shortage") {
  TimerJob timers;
  timers.Keep(2);
  timers.Refuse(GENERATE(ENOENT, EINVAL));
  timers.job.Exit(1);
  CHECK(KindsOf(ReportOf(timers.run)).empty());
}

}  // namespace
}  // namespace gputrace
