// Ranks that make different calls, what may differ without harm, and the same after folding.
#include "tests/analyzer/scripted_nccl.h"
#include "tests/catch.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/read/merge.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using Op = ScriptedRank::Op;

std::string WhenRankTwoCalls(const Op& odd, const Op& usual) {
  ScriptedJob job(4);
  job.Train(5);
  for (const int rank : {0, 1, 3}) job[rank].Call(usual, 20);
  job[2].Call(odd, 21);
  job.KillAll(SIGTERM);
  return Verdict(job.Diagnose());
}

TEST_CASE("each field of a collective is a cause") {
  CHECK(WhenRankTwoCalls({.operation = NcclOp::kAllGather}, {}) ==
        "error operation, ranks 2, lines 21 20");
  CHECK(WhenRankTwoCalls({.reduction = 2}, {}) == "error operation, ranks 2, lines 21 20");
  CHECK(WhenRankTwoCalls({.count = 127}, {}) == "error count, ranks 2, lines 21 20");
  CHECK(WhenRankTwoCalls({.datatype = 6}, {}) == "error datatype, ranks 2, lines 21 20");
  CHECK(WhenRankTwoCalls({.datatype = 2}, {}) == "error datatype, ranks 2, lines 21 20");
  CHECK(WhenRankTwoCalls({.operation = NcclOp::kBroadcast, .peer = 2},
                         {.operation = NcclOp::kBroadcast}) == "error root, ranks 2, lines 21 20");
}

TEST_CASE("calls that NCCL can match are no mismatch") {
  CHECK(WhenRankTwoCalls({}, {}).empty());
  CHECK(WhenRankTwoCalls({.reduction = 0x1234}, {.reduction = 0x777}).empty());
  CHECK(WhenRankTwoCalls({.operation = NcclOp::kAllGather, .count = 512, .datatype = 1},
                         {.operation = NcclOp::kAllGather})
            .empty());
}

void CallEmpty(ScriptedRank& rank, NcclOp operation, uint64_t peer) {
  Script& script = rank.script();
  script.Write(format::NcclOperation{.call = script.Call("ncclSend", format::kNcclCall),
                                     .stack = script.Line(21),
                                     .comm = {kWorld},
                                     .operation = operation,
                                     .datatype = 7,
                                     .peer = peer});
  script.Write(format::NcclReturn{});
}

TEST_CASE("an empty send needs its receive, and an empty collective needs nothing") {
  ScriptedJob job(2);
  job.Train(5);
  CallEmpty(job[0], NcclOp::kAllReduce, 0);
  CallEmpty(job[0], NcclOp::kSend, 1);
  const bool received = GENERATE(true, false);
  if (received) CallEmpty(job[1], NcclOp::kReceive, 0);
  job[0].Call({.operation = NcclOp::kSend, .peer = 1});
  job[1].Call({.operation = NcclOp::kReceive, .peer = 0});
  for (const int rank : {0, 1}) job[rank].Steps(1);
  CHECK(Verdict(job.Diagnose()).substr(0, 11) == (received ? "" : "error count"));
}

TEST_CASE("a checkpoint that did not count empty messages is not compared with a rank that does") {
  ScriptedJob job(2);
  job[0].Join();
  job[1].script().Write(format::NcclKeptMember{.number = 1,
                                               .comm = {kWorld},
                                               .lineage = 1,
                                               .size = 2,
                                               .rank = 1,
                                               .phase = NcclPhase::kReady});
  const bool empty = GENERATE(true, false);
  empty ? CallEmpty(job[0], NcclOp::kSend, 1)
        : job[0].Call({.operation = NcclOp::kSend, .count = 1, .peer = 1});
  job[1].Call({.operation = NcclOp::kReceive, .peer = 0});
  CHECK(Verdict(job.Diagnose()).empty() == empty);
}

TEST_CASE("a failed call after which the rank goes on communicating is not why it was stopped") {
  ScriptedJob job(1);
  job.Train(1);
  Script& script = job[0].script();
  script.Write(format::NcclError{script.Call("ncclCommRegister"), script.Line(5), 4});
  const bool went_on = GENERATE(true, false);
  job.Wait(2 * kSecond);
  job[0].Steps(went_on ? 20 : 1);
  job.KillAll(SIGTERM);
  CHECK(job.Diagnose().findings.at(0).severity ==
        (went_on ? Severity::kWarning : Severity::kError));
}

TEST_CASE("of two ranks, the one at a line of its own is to blame") {
  ScriptedJob job(2);
  job.Train(5);
  job[0].Call({.count = 1}, 21);
  for (const int rank : {0, 1}) job[rank].Steps(1);
  CHECK(Verdict(job.Diagnose()) == "error count, ranks 0, lines 21 10");
}

TEST_CASE("two ranks with nothing to choose between them are both named") {
  ScriptedJob job(2);
  job.Train(0);
  job[0].Call({.count = 1});
  job[1].Call({.count = 2});
  CHECK(Verdict(job.Diagnose()) == "error count, ranks 0 1, lines 10 10");
}

TEST_CASE("an extra call that looks like its neighbours is pointed out") {
  ScriptedJob job(3);
  job.Train(5);
  job[1].Call({}, 33);
  for (ScriptedRank& rank : job.ranks) {
    rank.Steps(3);
    rank.Call({.count = 1}, 20);
  }
  const Report report = job.Diagnose();
  REQUIRE(Verdict(report) == "error count, ranks 1, lines 10 20");
  CHECK(report.findings[0].evidence.at(2).site->line == 33);
}

TEST_CASE("messages are matched pair by pair") {
  ScriptedJob job(3);
  job.Train(1);
  job[0].Call({.operation = NcclOp::kSend, .count = 5, .peer = 2}, 20);
  job[0].Call({.operation = NcclOp::kSend, .count = 6, .peer = 1}, 21);
  job[1].Call({.operation = NcclOp::kReceive, .count = 6}, 22);
  CHECK(Verdict(job.Diagnose()).empty());
  job[2].Call({.operation = NcclOp::kReceive, .count = 6}, 23);
  CHECK(Verdict(job.Diagnose()) == "error count, ranks 0 2, lines 20 23");
}

TEST_CASE("splits are joined by their order and colour, and a handle can come again") {
  ScriptedJob job(4);
  job.Train(1);
  constexpr uint64_t kChild = kWorld + 4096;
  for (const uint64_t round : {0, 1}) {
    for (int rank = 0; rank < 4; ++rank) {
      const uint64_t colour = round == 0 ? rank % 2 : rank / 2;
      job[rank].Join(kChild, {.birth = NcclBirth::kSplit, .id = colour + 1, .parent = {kWorld}}, 2,
                     round == 0 ? rank / 2 : rank % 2);
      job[rank].Call({.comm = {kChild}, .count = 10 * round + colour + 1});
      if (round == 0) job[rank].End(NcclAction::kDestroy, kChild);
    }
  }
  const Report healthy = job.Diagnose(Subject::kNccl);
  CHECK(Verdict(healthy).empty());
  CHECK(healthy.nccl->communicators.size() == 5);
  job[2].Call({.comm = {kChild}, .count = 12}, 20);
  job[3].Call({.comm = {kChild}, .count = 99}, 20);
  CHECK(Verdict(job.Diagnose()) == "error count, ranks 3, lines 20 20");
}

TEST_CASE("what cannot be compared is a gap, and no finding") {
  ScriptedJob job(2);
  std::string gap;
  SECTION("an init that was not seen") { gap = "was not traced"; }
  SECTION("one id for two communicators") {
    job.Train(1);
    for (const uint64_t rank : {0, 1}) job[static_cast<int>(rank)].Join(kWorld + 4096, 1, 2, rank);
    gap = "made from one id";
  }
  SECTION("a graph on one rank only") {
    job.Train(1);
    job[0].Call({.captured = 1});
    gap = "CUDA graphs";
  }
  job[0].Call({.count = 1});
  job[1].Call({.count = 2});
  const Report report = job.Diagnose();
  CHECK(Verdict(report).empty());
  CHECK(HasGap(report, gap));
}

TEST_CASE("ranks that disagree on who they are never form a communicator") {
  ScriptedJob job(3);
  job[0].EnterWorld();
  job[1].EnterWorld();
  SECTION("size") {
    job[2].Enter({.id = 1, .size = 4, .rank = 2}, 4);
    CHECK(Verdict(job.Diagnose()) == "error init, ranks 2, lines 4 3");
  }
  SECTION("rank") {
    job[2].Enter({.id = 1, .size = 3, .rank = 1});
    CHECK(Verdict(job.Diagnose()) == "error init, ranks 1 2, lines 3");
  }
}

// Each host is folded up to `until`, while its ranks go on.
Trace FoldedCopy(const Trace& trace, const std::filesystem::path& folder,
                 uint64_t until = UINT64_MAX) {
  std::filesystem::create_directory(folder);
  for (const TraceFile& file : trace.files) copy(file.path, folder / file.path.filename());
  for (const TraceFile& file : trace.files)
    REQUIRE(
        Fold(folder, PlaceOf(file.header), {until, [](const TraceFile&) { return false; }}).ok());
  return OpenTrace({folder}).value();
}

std::string StateOf(const Trace& trace) {
  std::string bytes;
  for (const TraceFile& file : trace.files) bytes += file.folded->state;
  return bytes;
}

TEST_CASE("an early divergence is exact in a whole trace, and bracketed in a folded one") {
  constexpr int kOdd = 1237;
  ScriptedJob job(3);
  job.Train(kOdd - 1);
  for (int rank = 0; rank < 3; ++rank) {
    job[rank].Call({.count = rank == 1 ? 7U : 8U}, rank == 1 ? 21 : 20);
    job[rank].Steps(rank == 0 ? 100'000 : 20'000);
  }
  const Ledger ledger = job.Replay();
  const Report whole = ScriptedJob::ReportOn(ledger);
  REQUIRE(Verdict(whole) == "error count, ranks 1, lines 21 20");
  CHECK(whole.findings[0].parting->agreed == kOdd - 1);
  CHECK(whole.findings[0].parting->position == kOdd);
  CHECK(ledger.nccl->logs.at(1).members.at(1).Sequence(kCollectives).points().size() < 1000);

  const Trace once = FoldedCopy(job.Open(), job.folder() / "once");
  const Report folded = ScriptedJob::ReportOn(Replay(once));
  REQUIRE(Verdict(folded) == "error operation, ranks 1, lines 0 0");
  CHECK(folded.findings[0].parting->agreed < kOdd);
  CHECK(folded.findings[0].parting->position >= kOdd);
  CHECK(folded.findings[0].parting->position <= 16'384);
  CHECK(StateOf(once).size() < 50'000);
  CHECK(StateOf(FoldedCopy(once, job.folder() / "twice")).size() == StateOf(once).size());
}

TEST_CASE("a late divergence and the totals survive folding at any time") {
  ScriptedJob job(3);
  job.Train(3000);
  for (int rank = 0; rank < 3; ++rank) {
    for (uint64_t id = 2; id < 80; ++id) {
      job[rank].Join(kWorld + 4096, id, 3, rank);
      job[rank].Steps(1, kWorld + 4096);
      job[rank].End(NcclAction::kDestroy, kWorld + 4096);
    }
    job[rank].Call({.count = rank == 1 ? 7U : 8U}, rank == 1 ? 21 : 20);
    job[rank].Steps(40 * rank);
  }
  const Trace trace = job.Open();
  for (const Time until : {5 * kMillisecond, 10 * kMillisecond, 19 * kMillisecond, kSecond}) {
    const Ledger ledger =
        Replay(FoldedCopy(trace, job.folder() / std::to_string(until), kSecond + until));
    const Report report = ScriptedJob::ReportOn(ledger, Subject::kNccl);
    REQUIRE(Verdict(report) == "error count, ranks 1, lines 21 20");
    CHECK(report.findings[0].parting->position == 3001);
    CHECK(report.nccl->retired == 14);
    CHECK(ledger.calls.at("ncclAllReduce").calls == 3 * (3001 + 78) + 120);
    CHECK(ledger.calls.at("ncclCommInitRank").calls == 3 * 79);
  }
}

}  // namespace
}  // namespace gputrace
