// A folded trace gives the reports that the whole one would.
#include "tools/fold/fold.h"

#include "tests/analyzer/random_job.h"
#include "tests/analyzer/random_record.h"
#include "tests/analyzer/reports_of.h"
#include "tests/catch.h"
#include "tools/read/checkpoint.h"

namespace gputrace {
namespace {

using Json = nlohmann::json;

std::string FirstPlaceOf(ScriptedRun& run) { return PlaceOf(run.Open().files[0].header); }

void FoldRun(ScriptedRun& run, FoldOptions options = {}) {
  if (!options.has_ended) options.has_ended = [](const TraceFile&) { return true; };
  const auto result = Fold(run.folder(), FirstPlaceOf(run), options);
  INFO(std::string(result.status().message()));
  REQUIRE(result.ok());
}

ptrdiff_t FilesLeftOf(const ScriptedRun& run) {
  return std::distance(std::filesystem::directory_iterator(run.folder()), {});
}

uint64_t CheckpointSize(ScriptedRun& run) {
  return file_size(run.folder() / (FirstPlaceOf(run) + std::string(format::kCheckpointEnding)));
}

TEST_CASE("A job that is folded again and again as it runs gives the same reports") {
  constexpr uint64_t kSeeds = 16;
  size_t findings = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    RandomJob whole(seed);
    RandomJob folded(seed);
    std::mt19937_64 random(seed);
    for (int round = 0; round < 5; ++round) {
      for (uint64_t steps = random() % 400; steps > 0; --steps) {
        whole.Step();
        folded.Step();
      }
      const Ledger so_far = whole.run().Replay();
      const uint64_t back = random() % 2 * (random() % (so_far.end / 4 + 1));
      FoldRun(folded.run(), {kSecond + 2 + so_far.end - back, [&](const TraceFile& file) {
                               return !folded.IsRunning(file.header.pid);
                             }});
      if (round % 2 != 0) continue;
      CAPTURE(seed, round);
      const Json reports = ReportsOf(so_far);
      CHECK(Differences(reports, ReportsOf(folded.run().Replay())) == "");
      findings += reports[0]["findings"].size();
    }
  }
  CHECK(findings > 3 * kSeeds);
}

TEST_CASE("The heap's stacks keep their order, by which reports choose among equal ones") {
  ScriptedRun run;
  Script& job = run.Start(10);
  const uint64_t allocate = job.Call("malloc", format::kHeap);
  const uint64_t release = job.Call("free", format::kHeap);
  // The fold drops line 1's early blocks, so that line 2 has the oldest record left.
  for (int block = 0; block < 200; ++block) {
    job.Write(format::Acquire{allocate, job.Line(1), {4096}, 64, 1});
    job.Write(format::Release{release, {4096}});
    run.Wait(kSecond);
    if (block == 10) job.Write(format::Acquire{allocate, job.Line(2), {8192}, 64, 1});
  }
  const auto samples = [&] {
    const Ledger ledger = run.Replay();
    std::vector<uint64_t> counts;
    for (const HeapSource& source : ledger.processes[0].heap.sources)
      counts.push_back(source.samples);
    return counts;
  };
  CHECK(samples() == std::vector<uint64_t>{200, 1});
  FoldRun(run, {.has_ended = [](const TraceFile&) { return false; }});
  CHECK(samples() == std::vector<uint64_t>{200, 1});
}

TEST_CASE("A fold that stops between any two steps loses and doubles nothing") {
  struct Killed {};
  RandomJob job(1);
  for (int i = 0; i < 1500; ++i) job.Step();
  ScriptedRun& run = job.run();
  const Ledger ledger = run.Replay();
  const Json reports = ReportsOf(ledger);
  int kills = 0;
  for (const uint64_t until : {uint64_t{kSecond} + ledger.end / 2, UINT64_MAX}) {
    for (int allowed = 0;; ++allowed, ++kills) {
      int steps = 0;
      try {
        FoldRun(run, {.until = until, .between_steps = [&] {
                        if (steps++ == allowed) throw Killed();
                      }});
        break;
      } catch (const Killed&) {
        CAPTURE(until, allowed);
        REQUIRE(Differences(reports, ReportsOf(run.Replay())) == "");
      }
    }
  }
  CHECK(kills >= 8);
  CHECK(Differences(reports, ReportsOf(run.Replay())) == "");
  CHECK(FilesLeftOf(run) == 2);  // The checkpoint and the lock.
  const uint64_t size = CheckpointSize(run);
  FoldRun(run);
  CHECK(CheckpointSize(run) <= size);
}

TEST_CASE("A reader that a fold overtakes starts again") {
  RandomJob job(2);
  for (int i = 0; i < 1500; ++i) job.Step();
  const Trace opened = job.run().Open();
  const Json reports = ReportsOf(Replay(opened, {.with_items = true}));
  FoldRun(job.run());
  CHECK(Differences(reports, ReportsOf(Replay(opened, {.with_items = true}))) == "");
}

// Each epoch's worker sends a batch, and the parent keeps the last one while it forks the next.
TEST_CASE("Weeks of workers and of traffic leave a checkpoint that has stopped growing") {
  ScriptedRun run;
  Script& monitor = run.Monitor();
  Script& parent = run.Start(10);
  parent.Open(3, 1, "opened first");
  uint32_t workers = 0;
  std::vector<uint64_t> sizes;
  for (int round = 0; round < 8; ++round) {
    for (int epoch = 0; epoch < 60; ++epoch) {
      const uint32_t pid = 100 + ++workers;
      Script& worker = run.Start(run.Fork(parent, pid));
      parent.Write(format::Spawn{parent.Call("fork"), parent.Line(2), pid});
      worker.CreateSegment(4, pid, 4096, 3);
      worker.Unlink(pid, 4096);
      parent.ReceiveSegment(5, pid, 4);
      if (workers == 70) worker.FailToOpen(5);
      worker.Exit(workers == 70 ? 3 : 0);
      monitor.Write(format::Ended{0, pid});
      parent.Dup(3, 6, 6);
      parent.Dup(6, 3, 6);
      parent.FailToOpen(7);
      parent.Open(7, 7);
      parent.Close(7);
      run.Wait(3600 * kSecond);
      monitor.Write(format::Sample{10, 1, workers % 7});
    }
    FoldRun(run, {.has_ended = [](const TraceFile& file) { return file.header.pid > 10; },
                  .budget = format::kLeastMaxSize});
    sizes.push_back(CheckpointSize(run));
  }
  CHECK(sizes.back() < sizes[2] * 5 / 4);
  CHECK(FilesLeftOf(run) == 4);

  const Ledger ledger = run.Replay();
  CHECK(ledger.processes.size() < 16);
  CHECK(ledger.processes.size() + ledger.folded.processes == workers + 1);
  CHECK(ledger.calls.at("shm_open").calls == workers);
  CHECK(ledger.stores[0].created == workers);
  CHECK(ledger.processes[0].accounts.at("fd").acquired == 1 + 4 * workers);
  CHECK(std::ranges::count(ledger.processes[0].items_at_end, "opened first", &Item::name) == 2);
  REQUIRE(ledger.failures.size() == 2);
  for (const Failure& failure : ledger.failures) {
    const Process& process = ledger.processes[failure.process];
    CHECK((process.pid == 10 ? failure.earlier_runs == workers - 1 : process.ending.code == 3));
  }
}

TEST_CASE("What is held is never dropped to make a checkpoint fit") {
  ScriptedRun run;
  Script& job = run.Start(10);
  for (uint64_t fd = 0; fd < 2000; ++fd)
    job.Open(fd, 1, std::to_string(fd) + std::string(200, 'x'));
  const auto result =
      Fold(run.folder(), FirstPlaceOf(run),
           {.has_ended = [](const TraceFile&) { return true; }, .budget = format::kLeastMaxSize});
  CHECK(absl::IsResourceExhausted(result.status()));
  const Ledger ledger = run.Replay();
  CHECK(!ledger.folded.until);
  CHECK(ledger.processes[0].accounts.at("fd").live.count == 2000);
}

// Line 1 leaks on the third day only. Line 2 has a pool, of which the survivors came late.
TEST_CASE("A stretch of the folded time shows the growth that was in it") {
  constexpr Time kDay = 86'400 * kSecond;
  constexpr int kSteps = 200;
  ScriptedRun run;
  Script& job = run.Start(10);
  for (uint64_t fd = 1000; fd < 1100; ++fd) job.Open(fd, 2);
  for (int step = 0; step < 5 * kSteps; ++step) {
    if (step / kSteps == 2) job.Open(step, 1);
    job.Close(1000 + step % 100);
    job.Open(1000 + step % 100, 2);
    run.Wait(kDay / kSteps);
  }
  FoldRun(run);
  const auto leaks = [&](Stretch stretch) {
    const Ledger ledger = Replay(run.Open(), {.stretch = stretch});
    CHECK(ledger.folded.divided);
    ScriptedStacks stacks(ledger);
    std::map<uint32_t, uint64_t> by_line;
    for (const Finding& finding : BuildReport(ledger, stacks, Subject::kLeaks, false).findings)
      by_line[finding.holders[0].site.line] = finding.holders[0].amount.count;
    return by_line;
  };
  CHECK(leaks({.to = 2 * kDay}).empty());
  CHECK(leaks({.from = 4 * kDay}).empty());
  CHECK(leaks({.from = 4 * kDay + kDay / 2, .to = 5 * kDay - kDay / 8}).empty());
  const auto late_on_day_three = leaks({.from = 2 * kDay + kDay / 2, .to = 3 * kDay});
  REQUIRE(late_on_day_three.size() == 1);
  CHECK(late_on_day_three.at(1) >= kSteps / 2 - kSteps / 32);
  CHECK(late_on_day_three.at(1) <= kSteps / 2 + kSteps / 32);
}

struct FromTheFuture {
  uint64_t figure = 0;
  static constexpr uint8_t kType = format::kFarEcho - 1;
  static void Fields(auto& self, auto&& visit) { visit("figure", self.figure); }
};

TEST_CASE("A record of an unknown type survives") {
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(FromTheFuture{300});
  job.Open(3, 1);
  FoldRun(run);
  FoldRun(run);
  const Ledger ledger = run.Replay();
  CHECK(ledger.unknown_records == 1);
  CHECK(ledger.processes[0].accounts.at("fd").live.count == 1);
}

// The second container fails for what the first, which has been folded, still holds.
TEST_CASE("Containers of one host are folded each by itself, and still share its segments") {
  ScriptedRun whole;
  ScriptedRun folded;
  for (ScriptedRun* run : {&whole, &folded}) {
    Script& first = run->Start({.pid_namespace = 1, .pid = 10});
    run->Wait(kSecond);
    Script& second = run->Start({.pid_namespace = 2, .pid = 10});
    first.CreateSegment(3, 1, 4096, 1);
    second.CreateSegment(3, 2, 8192, 2);
    for (const Script* script : {&first, &second}) {
      run->Open();
      const FoldOptions options = {.has_ended = [](const TraceFile&) { return false; }};
      if (run == &folded) REQUIRE(Fold(run->folder(), PlaceOf(script->header()), options).ok());
    }
    run->Wait(kSecond);
    second.Write(format::ShmSpace{kShmDevice, 12288, 0, 1000, 900});
    second.Write(format::Refuse{.call = second.Call("shm_open", format::kFd),
                                .stack = second.Line(3),
                                .error = ENOSPC,
                                .device = kShmDevice});
  }
  const Ledger ledger = folded.Replay();
  CHECK(TotalOf(ledger.failures.at(0).scene->holdings).bytes == 12288);
  CHECK(Differences(ReportsOf(whole.Replay()), ReportsOf(ledger)) == "");
}

TEST_CASE("A child whose file a fold just missed still inherits from its parent") {
  ScriptedRun run;
  Script& parent = run.Start(10);
  parent.Open(3, 1);
  Script& child = run.Start(run.Fork(parent, 11));
  child.Write(format::Inherit{3, 1});
  parent.Close(3);
  const std::filesystem::path path = run.Open().files.at(1).path;
  std::filesystem::rename(path, run.folder() / "unfinished");
  FoldRun(run, {.has_ended = [](const TraceFile&) { return false; }});
  std::filesystem::rename(run.folder() / "unfinished", path);
  const Ledger ledger = run.Replay();
  CHECK(ledger.processes.at(1).parent == 0);
  CHECK(LineOf(ledger, ledger.processes[1].items_at_end.at(0).stack) == 1);
}

TEST_CASE("A state with any bytes changed gives a report") {
  RandomJob job(3);
  for (int i = 0; i < 300; ++i) job.Step();
  FoldRun(job.run(),
          {.has_ended = [&](const TraceFile& f) { return !job.IsRunning(f.header.pid); }});
  for (int i = 0; i < 100; ++i) job.Step();
  const Trace sound = job.run().Open();
  const Json reports = ReportsOf(Replay(sound), {Subject::kEverything});
  std::mt19937_64 random(0);
  int changed = 0;
  for (int round = 0; round < 100; ++round) {
    Trace trace = sound;
    for (TraceFile& file : trace.files) {
      if (file.header.writer != format::Writer::kCheckpoint) continue;
      auto part = std::make_shared<FoldedPart>(*file.folded);
      for (int i = 0; i < 8; ++i) part->state[random() % part->state.size()] ^= 1 << random() % 8;
      file.folded = part;
    }
    changed += ReportsOf(Replay(trace), {Subject::kEverything}) != reports ? 1 : 0;
  }
  CHECK(changed > 10);
}

TEST_CASE("Any records at all can be folded") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    RandomRecords random(seed);
    ScriptedRun run;
    std::vector<Script*> scripts = {&run.Start(1), &run.Monitor(), &run.Start(3, 1)};
    for (Script* script : scripts) {
      for (const auto resource :
           {format::kFd, format::kMapping, format::kGpuHandle, format::kContext})
        script->Call(std::string(resource), resource);
    }
    for (int i = 0; i < 600; ++i) {
      Script& script = *scripts[random.Below(scripts.size())];
      if (i % 3 == 0) script.Write(random.Make<format::Acquire>());
      random.MakeAny([&]<typename Record>(Record record) {
        if constexpr (std::is_same_v<Record, format::Inherit>) record.count %= 64;
        script.Write(record);
      });
    }
    FoldRun(run, {.until = kSecond + random.Below(800'000)});
    FoldRun(run);
    CHECK(run.Replay().folded.until);
  }
}

}  // namespace
}  // namespace gputrace
