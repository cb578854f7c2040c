// Room that the job's own unfinished calls have taken is not that of other jobs.
#include <csignal>

#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"

namespace gputrace {
namespace {

// Two processes on a /dev/shm of 64 MiB. Each sizes the segment whose inode is its pid, at that
// line.
class TwoSizers : public ScriptedRun {
 public:
  static constexpr uint64_t kMiB = 1 << 20;

  explicit TwoSizers(uint64_t request)
      : monitor(Monitor()), a(Start(10)), b(Start(11)), request_(request * kMiB) {}

  void Space(Script& writer, uint64_t used) {
    writer.Write(format::ShmSpace{kShmDevice, 64 * kMiB, (64 - used) * kMiB});
  }

  void Begin(Script& rank) {
    rank.CreateSegment(3, rank.header().pid, 0, 1);
    Write(rank, format::ShmAction::kSizing, 0);
  }
  void Succeed(Script& rank) { Write(rank, format::ShmAction::kSized, request_); }
  void RollBack(Script& rank) { Write(rank, format::ShmAction::kSeen, 0); }
  void Refuse(Script& rank, uint64_t used) {
    Space(rank, used);
    rank.Write(format::Refuse{.call = rank.Call("fallocate", format::kShm),
                              .stack = rank.Line(rank.header().pid),
                              .error = ENOSPC,
                              .size = request_,
                              .device = kShmDevice});
  }
  // By now every call is over, and its file is empty again.
  void List(uint64_t others) {
    for (const uint64_t inode : {10, 11}) monitor.Write(format::ShmFile{kShmDevice, inode});
    if (others != 0)
      monitor.Write(
          format::ShmFile{kShmDevice, 99, others * kMiB, others * kMiB, 0, {"/dev/shm/old"}});
    monitor.Write(format::ShmListing{kShmDevice, 1, 0});
  }

  Finding Shortage() {
    a.Exit(1);
    return ReportOf(*this).findings.at(0);
  }

  Script& monitor;
  Script& a;
  Script& b;

 private:
  void Write(Script& rank, format::ShmAction action, uint64_t size) {
    const uint32_t pid = rank.header().pid;
    rank.Write(format::Shm{rank.Call("fallocate", format::kShm),
                           rank.Line(pid),
                           action,
                           kShmDevice,
                           pid,
                           size,
                           size,
                           1,
                           {},
                           action == format::ShmAction::kSizing ? request_ : 0});
  }

  uint64_t request_;
};

TEST_CASE("Another process's call in flight is the job's own, however it ends") {
  const bool folded = GENERATE(false, true);
  TwoSizers run(40);
  run.Space(run.monitor, 0);
  run.Begin(run.a);
  run.Begin(run.b);
  run.Wait(2 * kSecond);
  uint64_t used = 38;
  SECTION("it is still running") {}
  SECTION("it has just rolled back") { run.RollBack(run.b); }
  SECTION("both have, before either looked") {
    run.RollBack(run.b);
    used = 0;
  }
  SECTION("it was killed") { run.monitor.Write(format::Ended{0, 11, 1, SIGKILL}); }
  run.RollBack(run.a);
  run.Refuse(run.a, used);
  run.List(0);
  if (folded) REQUIRE(FoldSoFar(run));
  const Finding finding = run.Shortage();
  CHECK(finding.Is(causes::kShmBytes));
  REQUIRE(!finding.holders.empty());
  CHECK(finding.holders[0].what == kRequestInFlight);
  CHECK(finding.holders[0].site.line == 11);
  CHECK(finding.holders[0].amount.bytes == 40 * TwoSizers::kMiB);
}

TEST_CASE(
    "A call in flight that would have fitted beside the request does not point outside either") {
  TwoSizers run(30);
  run.Space(run.monitor, 10);
  run.Begin(run.a);
  run.Begin(run.b);
  run.RollBack(run.a);
  run.Refuse(run.a, 40);
  run.List(10);
  CHECK(run.Shortage().Is(causes::kShmBytes));
}

TEST_CASE("A call in flight does not excuse the files of other jobs") {
  TwoSizers run(30);
  run.Space(run.monitor, 50);
  run.Begin(run.a);
  run.Begin(run.b);
  run.RollBack(run.a);
  run.Refuse(run.a, 56);
  run.List(50);
  CHECK(run.Shortage().Is(causes::kShmOutside));
}

TEST_CASE("A call that was over before the refused one began takes no room") {
  TwoSizers run(30);
  run.Space(run.monitor, 0);
  run.Begin(run.b);
  GENERATE(true, false) ? run.RollBack(run.b) : run.monitor.Write(format::Ended{0, 11, 1, SIGKILL});
  run.Begin(run.a);
  run.RollBack(run.a);
  run.Refuse(run.a, 50);
  run.List(0);
  CHECK(run.Shortage().Is(causes::kShmOutside));
}

TEST_CASE("A call that succeeded counts once, as its segment") {
  TwoSizers run(40);
  run.Begin(run.a);
  run.Begin(run.b);
  run.Succeed(run.b);
  run.RollBack(run.a);
  run.Refuse(run.a, 40);
  const Finding finding = run.Shortage();
  CHECK(finding.holders.at(0).what == kSegment);
  CHECK(TotalOf(finding.holders).bytes == 40 * TwoSizers::kMiB);
}

}  // namespace
}  // namespace gputrace
