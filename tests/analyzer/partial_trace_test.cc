// Reports on a part of a run: a stretch of it, one of its hosts, or all until recording stopped.
#include <string>

#include "tests/analyzer/scripted_nccl.h"
#include "tests/catch.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/read/stretch.h"

namespace gputrace {
namespace {

TEST_CASE("A process whose recording had stopped is not taken to have died") {
  const bool stopped = GENERATE(false, true);
  ScriptedRun run;
  Script& monitor = run.Monitor();
  Script& job =
      run.Start({.pid = 10, .stop = stopped ? format::Stop::kNotFolded : format::Stop::kNone});
  job.Write(format::Refuse{job.Call("cuStreamCreate", "cuda-stream"), job.Line(1), 801});
  monitor.Write(format::Ended{0, 10});
  const Ledger ledger = run.Replay();
  CHECK(ledger.processes[0].ending.over());
  CHECK(ledger.processes[0].ending.failed() == !stopped);
  CHECK(Verdict(ScriptedJob::ReportOn(ledger)) == (stopped ? "" : "error cuda, ranks, lines"));
}

TEST_CASE("NCCL's calls are counted from the start of the stretch, and compared from the first") {
  ScriptedJob job(3);
  job.Train(100);
  job[2].Steps(7);  // Its file ends before the stretch.
  job.Wait(10 * kSecond);
  for (const int rank : {0, 1}) job[rank].Steps(7);
  const Ledger ledger = Replay(job.Open(), {.stretch = {.from = 5 * kSecond}});
  CHECK(ledger.calls.at("ncclAllReduce").calls == 14);
  CHECK(!ledger.calls.contains("ncclCommInitRank"));
  const Report report = ScriptedJob::ReportOn(ledger, Subject::kNccl);
  CHECK(Verdict(report) == "");
  const CommunicatorRow& world = report.nccl->communicators.at(0);
  CHECK(world.agreement == "Its ranks' calls match.");
  CHECK(world.ranks.at(0).collectives == 7);
  CHECK(world.ranks.at(0).bytes == 7 * 512);
  CHECK(world.ranks.at(2).collectives == 0);
  CHECK(world.operations.at(0).total.calls == 14);
}

TEST_CASE("An error of NCCL's from before the stretch is left out") {
  ScriptedJob job(1);
  job.Train(1);
  Script& script = job[0].script();
  script.Write(
      format::NcclError{.call = script.Call("ncclSend"), .stack = script.Line(4), .status = 4});
  job.Wait(10 * kSecond);
  job[0].Exit(1);
  CHECK(Verdict(job.Diagnose()) == "error nccl, ranks 0, lines");
  const Ledger ledger = Replay(job.Open(), {.stretch = {.from = 5 * kSecond}});
  CHECK(Verdict(ScriptedJob::ReportOn(ledger)) == "");
}

TEST_CASE("The heap of an ended process is kept for as long as its records go on") {
  const bool goes_on = GENERATE(false, true);
  ScriptedRun run;
  Script& monitor = run.Monitor();
  Script& job = run.Start(10);
  job.Write(format::Acquire{job.Call("malloc", format::kHeap), job.Line(1), {4096}, 64, 1});
  job.Exit();
  monitor.Write(format::Ended{0, 10});
  run.Wait(10 * kSecond);
  run.Start(11);
  if (goes_on) job.Write(format::FoldedHeap{.stack = job.Line(1), .allocated = 64});
  const Ledger ledger = Replay(run.Open(), {.stretch = {.from = 5 * kSecond}});
  CHECK(ledger.processes[0].heap.sources.size() == (goes_on ? 1 : 0));
}

TEST_CASE("A time before the end counts from the last record, in whichever file") {
  ScriptedRun run;
  Script& first = run.Start(10);
  run.Start(11).Exit();
  run.Wait(100 * kSecond);
  first.Exit();
  CHECK(ParseStretch("-10s", "", run.Open()).value().from == run.Replay().end - 10 * kSecond);
}

TEST_CASE("One host's part that is folded while it is read stays that host's") {
  ScriptedRun run;
  run.Start({.boot = 1, .pid = 10, .host = {'a'}}).Exit();
  run.Start({.boot = 2, .pid = 10, .host = {'b'}}).Exit();
  REQUIRE(run.Open().files.size() == 2);
  const Trace part = OpenTrace({run.folder()}, "a").value();
  const auto has_ended = [](const TraceFile&) { return true; };
  REQUIRE(Fold(run.folder(), PlaceOf(part.files.at(0).header), {.has_ended = has_ended}).ok());
  const Ledger ledger = Replay(ReopenIfFolded(part).value());
  REQUIRE(ledger.processes.size() == 1);
  CHECK(ledger.processes[0].host == "a");
}

}  // namespace
}  // namespace gputrace
