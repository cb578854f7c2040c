// Fds that ran out as a leak or a burst, and their look-alikes.
#include <string>
#include <vector>

#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"

namespace gputrace {
namespace {

using Verdicts = std::vector<std::string>;

constexpr uint8_t kCulprit = 7;

Verdicts VerdictsOn(ScriptedRun& run) {
  const Ledger ledger = run.Replay();
  ScriptedStacks stacks(ledger);
  Verdicts verdicts;
  const Report report = BuildReport(ledger, stacks, Subject::kEverything, false);
  for (const Finding& finding : report.findings) {
    const Holder& top = finding.holders.at(0);
    verdicts.push_back(std::string(NameOf(finding.severity)) + " " +
                       std::string(finding.cause->kind->name) + "/" +
                       std::string(finding.cause->name) + ": " + std::to_string(top.amount.count) +
                       " at line " + std::to_string(top.site.line));
  }
  return verdicts;
}

void RunOutOfFds(ScriptedRun& run, Script& job, Time pause) {
  job.Write(format::Limits{64, 1024});
  for (uint64_t fd = 0; fd < 64; ++fd) {
    job.Open(fd, fd < 4 ? 1 : kCulprit);
    run.Wait(pause);
  }
  job.FailToOpen(9);
}

TEST_CASE("Fds opened back to back are a burst, blamed on their holder and not on the last call") {
  ScriptedRun run;
  Script& job = run.Start(10);
  RunOutOfFds(run, job, 0);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/burst: 60 at line 7"});
}

TEST_CASE("Fds that pile up to the limit are one finding, not also a leak") {
  ScriptedRun run;
  Script& job = run.Start(10);
  RunOutOfFds(run, job, kSecond);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/leak: 60 at line 7"});
}

TEST_CASE("Batches of fds are a leak only if the pauses are longer than a busy machine's") {
  ScriptedRun run;
  Script& job = run.Start(10);
  const bool leaks = GENERATE(false, true);
  job.Write(format::Limits{64, 1024});
  for (uint64_t fd = 0; fd < 64; ++fd) {
    job.Open(fd, kCulprit);
    if (fd % 8 == 7) run.Wait((leaks ? 100 : 10) * kMillisecond);
  }
  job.FailToOpen(9);
  job.Exit(1);
  const std::string cause = leaks ? "leak" : "burst";
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/" + cause + ": 64 at line 7"});
}

TEST_CASE("A burst is no leak for following another from the same line") {
  ScriptedRun run;
  Script& job = run.Start(10);
  for (uint64_t fd = 0; fd < 50; ++fd) job.Open(fd, kCulprit);
  for (uint64_t fd = 0; fd < 50; ++fd) job.Close(fd);
  RunOutOfFds(run, job, 0);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/burst: 60 at line 7"});
}

TEST_CASE("A stall does not make a burst a leak") {
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::Limits{64, 1024});
  for (uint64_t fd = 0; fd < 64; ++fd) {
    job.Open(fd, kCulprit);
    if (fd == 30) run.Wait(10 * kSecond);
  }
  job.FailToOpen(9);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/burst: 64 at line 7"});
}

TEST_CASE("Fds that come slowly are a leak: in batches, or with a stall at the end") {
  const auto [batch, stall] =
      GENERATE(table<uint64_t, Time>({{1, 0}, {1, 600 * kSecond}, {4, 0}, {10, 0}, {12, 0}}));
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::Limits{60, 1024});
  for (uint64_t fd = 0; fd < 60; ++fd) {
    if (fd % batch == 0) run.Wait(fd == 58 ? kSecond + stall : kSecond);
    job.Open(fd, kCulprit);
  }
  job.FailToOpen(9);
  job.Exit(1);
  CAPTURE(batch, stall);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/leak: 60 at line 7"});
}

TEST_CASE("A leak that met the limit is one however late it began") {
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::Limits{64, 1024});
  run.Wait(86'400 * kSecond);
  RunOutOfFds(run, job, kSecond);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/leak: 60 at line 7"});
}

TEST_CASE("Fds that are kept among others that are closed are a leak at any speed") {
  const Time pause = GENERATE(Time{0}, kSecond);
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::Limits{64, 1024});
  for (uint64_t fd = 0; fd < 64; ++fd) {
    for (int other = 0; other < 3; ++other) {
      job.Open(fd, 2);
      job.Close(fd);
    }
    job.Open(fd, kCulprit);
    run.Wait(pause);
  }
  job.FailToOpen(9);
  job.Exit(1);
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/leak: 64 at line 7"});
}

TEST_CASE("A shortage that the job got over is a note") {
  ScriptedRun run;
  Script& job = run.Start(10);
  RunOutOfFds(run, job, 0);
  job.Close(63);
  job.Open(63, 9);
  job.Exit();
  CHECK(VerdictsOn(run) == Verdicts{"note fd-exhaustion/burst: 60 at line 7"});
}

TEST_CASE("The same story in many processes is one finding") {
  ScriptedRun run;
  for (uint32_t pid = 10; pid < 14; ++pid) {
    Script& job = run.Start(pid);
    RunOutOfFds(run, job, 0);
    job.Exit(1);
  }
  CHECK(VerdictsOn(run) == Verdicts{"error fd-exhaustion/burst: 60 at line 7"});
}

}  // namespace
}  // namespace gputrace
