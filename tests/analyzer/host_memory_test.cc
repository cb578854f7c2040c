// The timing that tells an OOM kill, and who has which pages.
#include <csignal>

#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/diagnose/host/host_kills.h"

namespace gputrace {
namespace {

constexpr uint64_t kMiB = 1 << 20;

// A launcher (process 0) and two ranks, of which the second is larger, in a cgroup of 1,000 MiB.
struct Job {
  explicit Job(uint64_t swap_left = 0) {
    for (const uint32_t pid : {10, 11, 12}) {
      run.Start(pid, pid == 10 ? 0 : 10);
      monitor.Write(format::Cgroup{pid, "/job"});
      monitor.Write(format::Sample{.pid = pid, .resident = pid * kMiB, .anonymous = pid * kMiB});
    }
    Read(990, swap_left);
    run.Wait(kSecond);
  }

  void Read(uint64_t mebibytes, uint64_t swap_left = 0) {
    monitor.Write(format::HostMemory{.path = "/job",
                                     .kind = format::MemoryScopeKind::kCgroupV2,
                                     .limit = 1000 * kMiB,
                                     .used = mebibytes * kMiB,
                                     .swap_left = swap_left,
                                     .counts_kills = 1});
  }
  void Count(uint64_t kills) { monitor.Write(format::OomKill{"/job", kills, 200 * kMillisecond}); }
  void End(uint64_t pid, uint64_t signal) { monitor.Write(format::Ended{0, pid, 1, signal}); }

  std::vector<ProcessId> Victims(bool monitor_survives = true) {
    if (monitor_survives) {
      Read(10);
      monitor.Write(format::MonitorEnd{});
    }
    const Ledger ledger = run.Replay();
    const std::vector<OomVerdict> verdicts = FindOomKills(ledger);
    if (verdicts.empty()) return {};
    REQUIRE(verdicts.size() == 1);
    CHECK(verdicts[0].counted == monitor_survives);
    CHECK(verdicts[0].moment->used == 990 * kMiB);
    return verdicts[0].victims;
  }

  ScriptedRun run;
  Script& monitor = run.Monitor();
};

using Ids = std::vector<ProcessId>;

TEST_CASE("One counted kill has one victim, though the launcher kills the rest") {
  Job job;
  job.End(12, SIGKILL);
  job.End(11, SIGKILL);
  job.Count(1);
  CHECK(job.Victims() == Ids{2});
}

TEST_CASE("A cgroup can be killed as a whole, and its count seen before the deaths") {
  Job job;
  job.Count(3);
  job.Read(500);
  job.run.Wait(kSecond);
  for (const uint64_t pid : {10, 11, 12}) job.End(pid, SIGKILL);
  CHECK(job.Victims() == Ids{2, 1, 0});
}

TEST_CASE("A kill that is counted at another time, or another signal, is not this one") {
  Job job;
  SECTION("before") {
    job.Count(1);
    job.run.Wait(5 * kSecond);
    job.End(12, SIGKILL);
  }
  SECTION("after") {
    job.End(12, SIGKILL);
    job.run.Wait(kSecond);
    job.Count(1);
  }
  SECTION("a crash") {
    job.Count(1);
    job.End(12, SIGSEGV);
  }
  CHECK(job.Victims().empty());
}

TEST_CASE("A trace that stops near the limit is a probable kill, unless there was swap left") {
  CHECK(Job().Victims(false) == Ids{2});
  CHECK(Job(4000 * kMiB).Victims(false).empty());
}

TEST_CASE("A process that grew to the limit after its last reading was probably killed") {
  const uint64_t gain = GENERATE(100, 390);
  Job job;
  job.Read(600);
  job.run.Wait(3 * kSecond);
  job.monitor.Write(
      format::Sample{.pid = 12, .resident = (12 + gain) * kMiB, .anonymous = (12 + gain) * kMiB});
  const Ledger ledger = job.run.Replay();
  const std::vector<OomVerdict> verdicts = FindOomKills(ledger);
  REQUIRE(verdicts.size() == (gain == 390 ? 1 : 0));
  for (const OomVerdict& verdict : verdicts) CHECK(verdict.victims == Ids{2});
}

TEST_CASE("A kernel without proportional sizes still shows what a worker has copied") {
  ScriptedRun run;
  Script& monitor = run.Monitor();
  Script& parent = run.Start(10);
  run.Start(run.Fork(parent, 11));
  monitor.Write(format::Sample{.pid = 10, .anonymous = 500 * kMiB});
  monitor.Write(format::Sample{.pid = 11, .anonymous = 600 * kMiB, .first_anonymous = 500 * kMiB});
  monitor.Write(format::Pages{.pid = 11, .anonymous = 600 * kMiB, .shared_dirty = 200 * kMiB});
  CHECK(run.Replay().processes[1].memory.copied.At(INT64_MAX) == 300 * kMiB);

  // A daemon's pages are its own once its parent has gone, and no copies.
  parent.Exit();
  run.Wait(kSecond);
  monitor.Write(format::Pages{.pid = 11, .anonymous = 600 * kMiB});
  CHECK(run.Replay().processes[1].memory.copied.At(INT64_MAX) == 300 * kMiB);
}

TEST_CASE("Shared pages count once, though the processes are read at different times") {
  Job job;
  const auto touch = [&](uint64_t pid, uint64_t mebibytes) {
    job.monitor.Write(format::Sample{.pid = pid, .shared = mebibytes * kMiB});
    job.run.Wait(kSecond);
  };
  const auto read = [&](uint64_t pid, uint64_t mebibytes, uint64_t proportional) {
    job.monitor.Write(format::Pages{
        .pid = pid, .shared = mebibytes * kMiB, .proportional_shared = proportional * kMiB});
    job.run.Wait(kSecond);
  };
  const auto shared = [&] {
    job.Read(990);
    return job.run.Replay().memory_scopes.front().last.shared / kMiB;
  };
  // Each case ends with two blocks, of 30 and 40 MiB, and no one process has both.
  touch(10, 30);
  touch(11, 40);
  read(11, 40, 40);
  SECTION("a process touches the block of one that has been read") {
    touch(12, 40);
    read(10, 30, 30);
    read(12, 40, 20);
    CHECK(shared() == 70);
    read(12, 40, 20);
    CHECK(shared() == 70);
    read(11, 40, 20);
  }
  SECTION("the other has been read again since") {
    touch(12, 40);
    read(10, 30, 30);
    read(11, 40, 20);
    read(12, 40, 20);
  }
  SECTION("it touches a block of its own") {
    touch(12, 30);
    read(12, 30, 30);
    touch(10, 0);
  }
  CHECK(shared() == 70);
}

}  // namespace
}  // namespace gputrace
