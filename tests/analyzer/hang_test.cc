#include <csignal>

#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"
#include "tools/ledger/numbers.h"
#include "tools/ledger/spelled_stack.h"
#include "tools/symbolize/stack_names.h"

namespace gputrace {
namespace {

// The process's main thread has waited for ten seconds, at that line and inside that function.
void StandAt(Script& monitor, uint32_t pid, uint32_t line, const std::string& file,
             const std::string& function) {
  SpelledStack stack = {std::string("/job/train.py") + '\0' + "main" + '\0' + file + '\0' +
                        function + '\0'};
  for (const uint64_t number : {0U, 1U, 2 * line + 1, 2U, 3U, 2U})
    AppendNumber(stack.python, number);
  std::string threads;
  AppendNumber(threads, pid);
  monitor.WriteAtOnce(format::Stall{pid, 10 * kSecond});
  monitor.WriteAtOnce(format::Standing{.pid = pid,
                                       .threads = {threads},
                                       .wait = format::Wait::kLock,
                                       .still = 10 * kSecond,
                                       .names = stack.names,
                                       .python = {stack.python}});
}

TEST_CASE("A thousand like ranks are one line, after the rank that holds them up") {
  constexpr uint32_t kRanks = 1000;
  constexpr uint32_t kFirstPid = 100;
  constexpr uint32_t kStuck = 417;
  ScriptedRun run;
  Script& monitor = run.Monitor();
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    Script& script = run.Start(kFirstPid + rank, 1);
    const std::string environment =
        "RANK=" + std::to_string(rank) + '\0' + "WORLD_SIZE=1000" + '\0';
    script.Write(
        format::Process{.arguments = std::string("python") + '\0', .environment = environment});
    script.Write(format::Python{0x030b0000, 1});
  }
  run.Wait(20 * kSecond);
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    rank == kStuck
        ? StandAt(monitor, kFirstPid + rank, 12, "/usr/lib/python3.11/threading.py",
                  "Condition.wait")
        : StandAt(monitor, kFirstPid + rank, 17,
                  "/venv/site-packages/torch/distributed/distributed_c10d.py", "all_reduce");
  }
  run.Wait(kSecond);
  for (uint32_t rank = 0; rank < kRanks; ++rank)
    monitor.Write(format::Ended{0, kFirstPid + rank, 1, SIGTERM});

  const Ledger ledger = run.Replay();
  StackNames names(ledger.stacks);
  const Report report = BuildReport(ledger, names, Subject::kEverything, false);
  REQUIRE(KindsOf(report) == "error hang");
  const std::vector<Waiter>& waits = report.findings[0].waits;
  REQUIRE(waits.size() == 2);
  CHECK(waits[0].ranks == std::set<int>{kStuck});
  CHECK(waits[0].site.line == 12);
  CHECK(waits[1].ranks.size() == kRanks - 1);
  CHECK(waits[1].detail == "all_reduce");
}

TEST_CASE("A wait that a handler ends with its own status is a hang if the job was told to stop") {
  const bool told = GENERATE(false, true);
  ScriptedRun run;
  Script& monitor = run.Monitor();
  Script& job = run.Start(10);
  job.Write(format::Python{0x030b0000, 1});
  monitor.Write(format::HostMemory{.limit = 1 << 30});
  run.Wait(20 * kSecond);
  StandAt(monitor, 10, 12, "/usr/lib/python3.11/threading.py", "Condition.wait");
  if (told) monitor.Write(format::ToldToStop{});
  job.Exit(7);
  const Ledger ledger = run.Replay();
  StackNames names(ledger.stacks);
  CHECK(KindsOf(BuildReport(ledger, names, Subject::kEverything, false)) ==
        (told ? "error hang" : ""));
}

TEST_CASE("A launcher's helper that awaits its word is no deadlock, unless it is waited for") {
  const format::Wait launcher_waits = GENERATE(format::Wait::kLock, format::Wait::kChild);
  ScriptedRun run;
  Script& monitor = run.Monitor();
  run.Start(run.Fork(run.Start(10), 11));
  run.Wait(20 * kSecond);
  const auto stand = [&](uint32_t pid, format::Wait wait, uint32_t peer) {
    std::string threads;
    std::string peers;
    AppendNumber(threads, pid);
    if (wait != format::Wait::kLock) AppendNumber(peers, peer);
    monitor.WriteAtOnce(format::Stall{.pid = pid, .age = 10 * kSecond, .listens = true});
    monitor.WriteAtOnce(format::Standing{
        .pid = pid, .threads = {threads}, .wait = wait, .still = 10 * kSecond, .peers = {peers}});
  };
  stand(10, launcher_waits, 11);
  stand(11, format::Wait::kReading, 10);
  run.Wait(kSecond);
  for (const uint32_t pid : {10, 11}) monitor.Write(format::Ended{0, pid, 1, SIGTERM});
  CHECK(KindsOf(ReportOf(run)) == (launcher_waits == format::Wait::kChild ? "error hang" : ""));
}

}  // namespace
}  // namespace gputrace
