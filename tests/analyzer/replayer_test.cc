// A replay that goes on with a trace that is still being written.
#include "tools/replay/replayer.h"

#include "tests/analyzer/random_job.h"
#include "tests/analyzer/reports_of.h"
#include "tests/catch.h"
#include "tools/fold/fold.h"
#include "tools/read/bytes_read.h"
#include "tools/read/checkpoint.h"

namespace gputrace {
namespace {

TEST_CASE("Advancing in many steps gives the reports of one replay") {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    RandomJob job(seed);
    std::mt19937_64 random(seed);
    ReplayOptions options = {.with_items = true};
    // Otherwise the job is on another machine.
    if (seed % 2 == 0) options.is_running = [&](const auto& of) { return job.IsRunning(of.pid); };
    Replayer replayer(job.run().Open(), options);
    for (int round = 0; round < 30; ++round) {
      for (uint64_t steps = random() % 60; steps > 0; --steps) job.Step();
      job.run().Open();
      replayer.Advance(replayer.ledger().end + static_cast<Time>(random() % (kSecond / 2)));
      if (round != 15) continue;
      CHECK(Differences(ReportsOf(Replay(job.run().Open(), options)), ReportsOf(replayer.Peek())) ==
            "");
    }
    const Ledger whole = Replay(job.run().Open(), options);
    CHECK(replayer.ledger().end > whole.end / 2);
    CHECK(replayer.starts() == 1);
    CHECK(Differences(ReportsOf(whole), ReportsOf(replayer.Finish())) == "");
  }
}

// These have every cause, on several hosts too, and half of them have a checkpoint of version 1.
TEST_CASE("A real job's replay that is saved late in its run goes on to the same report") {
  std::set<std::filesystem::path> packs;
  for (const auto& entry : std::filesystem::directory_iterator(RELEASED_TRACES "/version_1")) {
    if (entry.path().extension() == ".gtpack") packs.insert(entry.path());
  }
  REQUIRE(packs.size() > 50);
  for (const std::filesystem::path& pack : packs) {
    CAPTURE(pack);
    Trace trace = OpenTrace({pack}).value();
    trace.names.clear();
    const Ledger whole = Replay(trace);
    Replayer replayer(trace);
    replayer.Advance(whole.failures.empty() ? whole.end / 10 * 9 : whole.failures.back().time);
    const std::vector subjects = {Subject::kEverything};
    CHECK(Differences(ReportsOf(whole, subjects), ReportsOf(replayer.Peek(), subjects)) == "");
  }
}

TEST_CASE("An advance decodes only what is new") {
  ScriptedRun run;
  Script& job = run.Start(10);
  for (int i = 0; i < 20'000; ++i) job.Open(3 + i % 7, 1, std::to_string(i));
  Replayer replayer(run.Open());
  const auto bytes_of_advance = [&] {
    run.Open();
    const uint64_t before = trace_bytes_read;
    replayer.Advance();
    return trace_bytes_read - before;
  };
  CHECK(bytes_of_advance() > 100'000);
  CHECK(bytes_of_advance() == 0);
  job.Open(20, 2);
  run.Start(11, 10).Open(3, 1);
  CHECK(bytes_of_advance() < 1000);
  job.Open(21, 2);
  run.Open();
  replayer.Advance(0);
  const uint64_t before = trace_bytes_read;
  const Ledger ledger = replayer.Peek();
  CHECK(trace_bytes_read - before < 1000);
  CHECK(ledger.processes.size() == 2);
  CHECK(ledger.processes[0].accounts.at("fd").acquired == 20'002);
}

TEST_CASE("One process's items can be followed, across a fold too") {
  ScriptedRun run;
  Script& parent = run.Start(10);
  parent.Open(3, 1);
  run.Start(11, 10).Open(3, 2);
  Script& job = run.Start(run.Fork(parent, 12));
  job.Write(format::Inherit{3, 1});
  job.Map(1 << 20, 8192, 3, 77);
  uint8_t line = 3;
  for (const auto resource : {format::kHeap, format::kTensor, format::kThread}) {
    const uint64_t traits = resource == format::kHeap ? 1 << 20 : 16;
    job.Write(format::Acquire{
        job.Call(std::string(resource), resource), job.Line(++line), {4096}, traits, 64});
  }
  Replayer replayer(run.Open(), {.only = [](const auto& header) { return header.pid == 12; }});
  const auto items = [&] {
    replayer.Advance();
    std::map<uint32_t, std::tuple<std::string, uint64_t, uint64_t, Time>> by_line;
    for (const Item& item : replayer.ItemsOf(replayer.ProcessOf(job.header()).value())) {
      by_line[LineOf(replayer.ledger(), item.stack)] = {item.resource, item.key, item.size,
                                                        item.since};
      CHECK(item.on_segment == (item.resource == format::kMapping));
      CHECK((item.stands_for > 1 << 19) == (item.resource == format::kHeap));
    }
    return by_line;
  };
  const auto first = items();
  CHECK(replayer.ledger().processes.size() == 2);
  std::string seen;
  for (const auto& [at, item] : first) seen += std::to_string(at) + std::get<0>(item) + " ";
  CHECK(seen == "1fd 3mapping 4heap 5tensor 6thread ");

  const auto running = [](const TraceFile&) { return false; };
  REQUIRE(Fold(run.folder(), PlaceOf(job.header()), {.has_ended = running}).ok());
  CHECK(items() == first);
  CHECK(replayer.starts() == 2);
}

TEST_CASE("A refusal of a resource that has no row is read as an errno") {
  const uint64_t error = GENERATE(ENOENT, ENOSPC, EMFILE);
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::Refuse{
      .call = job.Call("get_widget", "widget"), .stack = job.Line(1), .error = error, .device = 1});
  std::vector<Shortage> shortages;
  const Ledger ledger = run.Replay();
  for (const Failure& failure : ledger.failures) shortages.push_back(failure.shortage);
  if (error == EMFILE) CHECK(shortages == std::vector{Shortage::kFds});
  if (error == ENOSPC) CHECK(shortages == std::vector{Shortage::kMemory});
  if (error != EMFILE && error != ENOSPC) CHECK(shortages.empty());
}

}  // namespace
}  // namespace gputrace
