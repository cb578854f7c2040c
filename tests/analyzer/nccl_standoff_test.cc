// Ranks that made fewer calls than others: when that is a fault, and whose.
#include "tests/analyzer/scripted_nccl.h"
#include "tests/catch.h"
#include "tools/diagnose/nccl/nccl_report.h"

namespace gputrace {
namespace {

constexpr Time kTimeout = 600 * kSecond;
constexpr uint8_t kAheadLine = 20;

// Three ranks, of which 0 and 2 have made one more call than 1.
struct RankOneBehind : ScriptedJob {
  RankOneBehind() : ScriptedJob(3) {
    Train(5);
    for (const int rank : {0, 2}) ranks[rank].Call({}, kAheadLine);
  }

  // Rank 0's watchdog fires, and the launcher ends the rest.
  void TimeOut(std::initializer_list<int> others) {
    Wait(kTimeout);
    ranks[0].Kill(SIGABRT);
    Wait(100 * kMillisecond);
    for (const int rank : others) ranks[rank].Kill(SIGTERM);
  }
};

TEST_CASE("a healthy job that is cancelled or still running is quiet") {
  RankOneBehind job;
  job.Wait(2 * kSecond);
  SECTION("still running") { job[0].script().Close(3); }
  SECTION("SIGTERM") { job.KillAll(SIGTERM); }
  SECTION("SIGKILL") { job.KillAll(SIGKILL); }
  SECTION("unseen") {
    for (const int rank : {1, 0, 2}) job[rank].Vanish();
  }
  SECTION("SIGKILL, which takes the launcher too") {
    job[1].Kill(SIGKILL);
    for (const int rank : {0, 2}) job[rank].Vanish();
  }
  SECTION("unseen and without a monitor, long after one rank's last record") {
    job[1].Vanish();
    job.Wait(10 * kSecond);
    for (const int rank : {0, 2}) job[rank].Vanish();
  }
  SECTION("Ctrl-C, with a finally block") {
    for (const int rank : {1, 0, 2}) job[rank].End(NcclAction::kDestroy);
    job.KillAll(SIGINT);
  }
  SECTION("handlers that exit with 1") {
    for (const int rank : {1, 0, 2}) job[rank].Exit(1);
  }
  SECTION("one is killed after its time of grace") {
    const int slow = GENERATE(0, 1);
    for (const int rank : {1 - slow, 2}) job[rank].Kill(SIGTERM);
    job.Wait(20 * kSecond);
    job[slow].Kill(SIGKILL);
  }
  SECTION("the launcher is cancelled, and a rank crashes on its way out") {
    job.launcher.Exit(128 + SIGTERM);
    job[1].Exit(1);
    job[0].Kill(SIGABRT);
    job[2].Kill(SIGTERM);
  }
  CHECK(Verdict(job.Diagnose()).empty());
}

TEST_CASE("a long wait that nobody gave up on is only a note") {
  RankOneBehind job;
  job.Wait(kTimeout);
  job.KillAll(SIGTERM);
  CHECK(Verdict(job.Diagnose()) == "note missing-rank, ranks 1, lines 10 20");
}

TEST_CASE("a rank that is behind when another times out is to blame") {
  RankOneBehind job;
  SECTION("it hangs elsewhere") { job.TimeOut({1, 2}); }
  SECTION("it has finished") {
    job[1].Exit();
    job.TimeOut({2});
  }
  SECTION("it has finished, and the user ends the hang") {
    job[1].End(NcclAction::kDestroy);
    job.Wait(kTimeout);
    job.KillAll(SIGINT);
  }
  SECTION("the watchdog aborts the communicator") {
    job.Wait(kTimeout);
    job[0].End(NcclAction::kAbort);
    job[0].Exit(1);
  }
  CHECK(Verdict(job.Diagnose()) == "error missing-rank, ranks 1, lines 10 20");
}

TEST_CASE("a rank that died is named, and not the one that timed out") {
  RankOneBehind job;
  SECTION("under a launcher") {
    job[1].Kill(SIGKILL);
    for (const int rank : {0, 2}) job[rank].Kill(SIGTERM);
  }
  SECTION("by an exception") {
    job[1].End(NcclAction::kDestroy);
    job[1].Exit(1);
    job.TimeOut({2});
  }
  SECTION("unseen") {
    job.Monitor();
    job[1].Vanish();
    job.Wait(kTimeout);
    for (const int rank : {0, 2}) job[rank].Vanish();
  }
  SECTION("by a SIGTERM of its own") {
    job[1].Kill(SIGTERM);
    job.TimeOut({2});
  }
  CHECK(Verdict(job.Diagnose()) == "error rank-died, ranks 1, lines 10 20");
}

TEST_CASE("a death that the others shrink their way past is a note") {
  RankOneBehind job;
  job[1].Kill(SIGKILL);
  job.Wait(kTimeout);
  for (const int rank : {0, 2}) {
    job[rank].Join(kWorld + 4096, {.birth = NcclBirth::kShrink, .id = 1, .parent = {kWorld}}, 2,
                   rank / 2);
    job[rank].Steps(5, kWorld + 4096);
    job[rank].Exit();
  }
  CHECK(Verdict(job.Diagnose()) == "note rank-died, ranks 1, lines 10 20");
}

TEST_CASE("a rank can be killed while it is ahead") {
  RankOneBehind job;
  job[2].Kill(SIGSEGV);
  for (const int rank : {0, 1}) job[rank].Kill(SIGTERM);
  CHECK(Verdict(job.Diagnose()) == "error rank-died, ranks 2, lines 20");
}

TEST_CASE("a time-out with every call matched blames no rank") {
  RankOneBehind job;
  job[1].Call({}, kAheadLine);
  job.TimeOut({1, 2});
  CHECK(Verdict(job.Diagnose()).empty());
}

TEST_CASE("why a rank died is the finding") {
  RankOneBehind job;
  job[1].script().Write(format::Limits{.fds = 64, .hard_fds = 64});
  for (uint64_t fd = 0; fd < 64; ++fd) job[1].script().Open(fd, 30);
  job[1].script().FailToOpen(31);
  job[1].Exit(1);
  job.TimeOut({2});
  const Report report = job.Diagnose(Subject::kNccl);
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings[0].Is(kinds::kFdExhaustion));
  CHECK(report.findings[0].evidence.back().site->line == kAheadLine);
}

TEST_CASE("a failure that a rank went on from is not why it died") {
  ScriptedJob job(2);
  job.Train(1);
  job[1].script().FailToOpen(31);
  job.Wait(kTimeout);
  job[1].Steps(1);
  job[0].Steps(2);
  job[1].Kill(SIGKILL);
  job[0].Kill(SIGTERM);
  CHECK(job.Diagnose().findings.back().Is(causes::kRankDied));
}

TEST_CASE("a waiter that fails of its own accord does not accuse a slow rank") {
  RankOneBehind job;
  job.Wait(10 * kSecond);
  job[0].script().FailToOpen(31);
  job[0].Kill(SIGABRT);
  for (const int rank : {1, 2}) job[rank].Kill(SIGTERM);
  const Report report = job.Diagnose();
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings[0].Is(kinds::kFdExhaustion));
}

TEST_CASE("where most ranks finished, the one that went on is to blame") {
  ScriptedJob job(3);
  job.Train(5);
  job[0].Call({}, kAheadLine);
  for (const int rank : {1, 2}) job[rank].Exit();
  SECTION("it times out") {
    job.Wait(kTimeout);
    job[0].Kill(SIGABRT);
    CHECK(Verdict(job.Diagnose()) == "error missing-rank, ranks 0, lines 20 10");
  }
  SECTION("it never waits") {
    job[0].Exit();
    CHECK(Verdict(job.Diagnose()) == "note missing-rank, ranks 0, lines 20 10");
  }
}

TEST_CASE("the first unmatched call is found however far the others ran ahead") {
  RankOneBehind job;
  job[1].Exit();
  for (const int rank : {0, 2}) job[rank].Steps(5000);
  job.TimeOut({2});
  CHECK(Verdict(job.Diagnose()) == "error missing-rank, ranks 1, lines 10 20");
}

TEST_CASE("a rank that waits for another is not blamed for being late") {
  constexpr uint64_t kPair = kWorld + 4096;
  ScriptedJob job(3);
  for (const int rank : {0, 1}) job[rank].Join(kWorld, 1, 2, rank);
  for (const int rank : {1, 2}) job[rank].Join(kPair, 2, 2, rank - 1);
  job[0].Call({}, 20);
  job[1].Call({.comm = {kPair}}, 21);
  job.Wait(kTimeout);
  job[0].Kill(SIGABRT);
  for (const int rank : {1, 2}) job[rank].Kill(SIGTERM);
  CHECK(Verdict(job.Diagnose()) == "error missing-rank, ranks 2, lines 3 21");
}

TEST_CASE("a rank without a trace is named, and not blamed") {
  ScriptedJob job(4, 3);
  job.Train(5);
  job.Wait(kTimeout);
  job.KillAll(SIGABRT);
  Ledger ledger = job.Replay();
  if (GENERATE(false, true)) {
    for (Process& process : ledger.processes) process.environment.clear();
  }
  const Report report = ScriptedJob::ReportOn(ledger);
  CHECK(Verdict(report).empty());
  CHECK(HasGap(report, "of rank 3"));
}

TEST_CASE("a trace that stops early does not put its rank behind") {
  RankOneBehind job;
  job.TimeOut({1, 2});
  Ledger ledger = job.Replay();
  SECTION("torn") { ledger.processes[2].torn_bytes = 1; }
  SECTION("full") { ledger.processes[2].stop_error = ENOSPC; }
  SECTION("disarmed") { ledger.processes[2].ending.how = Ending::How::kDisarmed; }
  CHECK(Verdict(ScriptedJob::ReportOn(ledger)).empty());
}

TEST_CASE("a rank that never joins") {
  ScriptedJob job(3);
  for (const int rank : {0, 2}) job[rank].EnterWorld();
  SECTION("has finished") {
    job[1].Exit();
    job.Wait(kTimeout);
    for (const int rank : {0, 2}) job[rank].Kill(SIGTERM);
    CHECK(Verdict(job.Diagnose()) == "error init, ranks 1, lines 0 3");
  }
  SECTION("has died") {
    job[1].Exit(1);
    for (const int rank : {0, 2}) job[rank].Kill(SIGTERM);
    CHECK(Verdict(job.Diagnose()) == "error rank-died, ranks 1, lines 0 3");
  }
  SECTION("has an id of its own") {
    job[1].EnterWorld(2);
    job.Wait(10 * kSecond);
    job.KillAll(SIGTERM);
    const Report report = job.Diagnose();
    REQUIRE(report.findings.size() == 1);
    CHECK(report.findings[0].Is(causes::kInit));
    CHECK(report.findings[0].severity == Severity::kError);
    CHECK(report.findings[0].advice[0].find("unique id") != std::string::npos);
  }
  SECTION("is only slow, in a job that is cancelled") {
    job.Wait(10 * kSecond);
    job.KillAll(SIGTERM);
    CHECK(Verdict(job.Diagnose()).empty());
  }
}

TEST_CASE("an init that lacks a rank without a trace blames no rank") {
  ScriptedJob job(3, 2);
  for (const int rank : {0, 1}) job[rank].EnterWorld();
  job.Wait(kTimeout);
  job.KillAll(SIGTERM);
  CHECK(Verdict(job.Diagnose()) == "note init, ranks, lines 3");
}

TEST_CASE("a rank that skips a split never joins it") {
  ScriptedJob job(2);
  job.Train(1);
  job[0].Enter({.birth = NcclBirth::kSplit, .id = 1, .parent = {kWorld}}, 4);
  job[1].Exit();
  job.Wait(kTimeout);
  job[0].Kill(SIGTERM);
  CHECK(Verdict(job.Diagnose()) == "error init, ranks 1, lines 3 4");
}

TEST_CASE("communicators that a loop abandons are a leak, and a start-up's are not") {
  constexpr uint64_t kGroups = 12;
  ScriptedJob job(2);
  const auto each = [&](auto act) {
    for (uint64_t group = 1; group <= kGroups; ++group) {
      for (const int rank : {0, 1}) act(job[rank], rank, group, kWorld + group * 4096);
      job.Wait(kSecond);
    }
  };
  const bool destroyed = GENERATE(false, true);
  each([&](ScriptedRank& script, int rank, uint64_t id, uint64_t comm) {
    script.Join(comm, id, 2, rank);
    script.Steps(1, comm);
    if (destroyed) script.End(NcclAction::kDestroy, comm);
  });
  CHECK(Verdict(job.Diagnose()) == (destroyed ? "" : "warning growing, ranks 0 1, lines 3"));
  if (destroyed) return;
  each([](ScriptedRank& script, int, uint64_t, uint64_t comm) { script.Steps(1, comm); });
  CHECK(Verdict(job.Diagnose()).empty());
}

TEST_CASE("hosts whose clocks disagree tell the same") {
  const Time skew = GENERATE(-3600 * kSecond, 3600 * kSecond);
  ScriptedRun run;
  std::deque<ScriptedRank> ranks;
  for (const int rank : {0, 1}) {
    format::FileHeader header = {
        .boot = rank + 1U, .pid = 9, .host = {static_cast<char>('a' + rank)}};
    run.Start(
        {.writer = format::Writer::kMonitor, .boot = header.boot, .pid = 2, .host = header.host});
    Script& launcher = run.Start(header);
    header.parent_pid = std::exchange(header.pid, 100);
    ranks.emplace_back(run.Start(header), launcher, rank, 2).Join();
    ranks.back().Steps(6 - rank);
  }
  const auto judge = [&] {
    Trace trace = run.Open();
    for (TraceFile& file : trace.files)
      file.header.wall_time += 7200 * kSecond + (file.header.boot == 1 ? skew : 0);
    return Verdict(ScriptedJob::ReportOn(Replay(trace)));
  };
  run.Wait(2 * kSecond);
  ranks[1].Vanish();
  SECTION("cancelled") {
    ranks[0].Vanish();
    CHECK(judge().empty());
  }
  SECTION("one died") {
    run.Wait(kTimeout);
    ranks[0].Vanish();
    CHECK(judge() == "error rank-died, ranks 1, lines 10 10");
  }
}

}  // namespace
}  // namespace gputrace
