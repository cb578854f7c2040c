// Timelines and lineups of scripted runs, and the bound on a page.
#include "tools/views/overview.h"

#include <sstream>

#include "tests/analyzer/scripted_nccl.h"
#include "tests/catch.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/html.h"

namespace gputrace {
namespace {

constexpr Time kDay = 86'400 * kSecond;

Overview OverviewOf(const Ledger& ledger, Subject subject = Subject::kEverything) {
  ScriptedStacks stacks(ledger);
  return OverviewOf(Blame(ledger, stacks), BuildReport(ledger, stacks, subject, false));
}

std::map<uint32_t, std::vector<uint64_t>> ByLine(const Timeline& timeline) {
  std::map<uint32_t, std::vector<uint64_t>> lines;
  for (const Layer& layer : timeline.layers)
    lines[layer.holder ? layer.holder->site.line : 0] = layer.values;
  return lines;
}

uint64_t ValueAt(const Timeline& timeline, uint32_t line, Time time) {
  return ByLine(timeline).at(line).at((time - timeline.origin) / timeline.step);
}

// Line 1 leaks 10 fds a day. Line 2 holds 300 for an instant on the third. Line 3 has a pool.
void LiveThrough(ScriptedRun& run, Script& job, int from_day, int to_day) {
  for (int step = from_day * 10; step < to_day * 10; ++step) {
    job.Open(step, 1);
    for (uint64_t fd = 1000; fd < 1020; ++fd) job.Open(fd, 3);
    for (uint64_t fd = 2000; step == 25 && fd < 2300; ++fd) job.Open(fd, 2);
    for (uint64_t fd = 2000; step == 25 && fd < 2300; ++fd) job.Close(fd);
    run.Wait(kDay / 10);
  }
}

TEST_CASE("A timeline has the leak, the instant's spike and the failure, folded or not") {
  ScriptedRun whole;
  ScriptedRun folded;
  for (ScriptedRun* run : {&whole, &folded}) {
    Script& job = run->Start(10);
    job.Write(format::Limits{.fds = 400});
    for (int day = 0; day < 10; day += 2) {
      LiveThrough(*run, job, day, day + 2);
      if (run == &whole) continue;
      const std::string place = PlaceOf(run->Open().files[0].header);
      REQUIRE(
          Fold(run->folder(), place, {.has_ended = [](const TraceFile&) { return false; }}).ok());
    }
    job.FailToOpen(1);
    job.Exit(1);
  }
  const Ledger ledger = folded.Replay();
  REQUIRE(ledger.folded.until);
  const Timeline timeline = OverviewOf(ledger).timelines.shown.at(0);
  CHECK(ByLine(timeline) == ByLine(OverviewOf(whole.Replay()).timelines.shown.at(0)));
  CHECK(timeline.limit == 400);
  CHECK(timeline.notes.empty());
  CHECK(std::ranges::max(TotalsOf(timeline)) == 26 + 20 + 300);
  CHECK(std::ranges::count(ByLine(timeline).at(2), 0) ==
        static_cast<ptrdiff_t>(timeline.steps) - 1);
  CHECK(ValueAt(timeline, 3, 7 * kDay) == 20);
  CHECK(ValueAt(timeline, 1, 5 * kDay + kDay / 20) - 51 <= 1);
  CHECK(timeline.layers.back().blamed);
  CHECK(timeline.layers.back().holder->site.line == 1);
  REQUIRE(timeline.refusals.size() == 1);
  CHECK(timeline.refusals[0].label == "open: EMFILE");
  CHECK(timeline.snapshot.failure == timeline.refusals[0].time);
  CHECK(timeline.snapshot.holders.at(0).amount.count == 100);

  const Timeline late =
      OverviewOf(Replay(folded.Open(), {.stretch = {4 * kDay, 6 * kDay}})).timelines.shown.at(0);
  CHECK(late.from == 4 * kDay);
  CHECK(late.refusals.empty());
  CHECK(!ByLine(late).contains(2));
  CHECK(ValueAt(late, 1, 5 * kDay + kDay / 20) - 51 <= 1);
}

TEST_CASE("Forked workers do not crowd out the process that opened what they hold") {
  ScriptedRun run;
  Script& parent = run.Start(10);
  for (uint64_t fd = 3; fd < 50; ++fd) parent.Open(fd, 1);
  for (uint32_t pid = 11; pid < 60; ++pid) run.Start(run.Fork(parent, pid)).Open(50, 2);
  const Timelines timelines = OverviewOf(run.Replay()).timelines;
  REQUIRE(timelines.shown.size() < 50);
  CHECK(timelines.shown.at(0).processes == std::set<ProcessId>{0});
}

TEST_CASE("A segment that changes hands is in its timeline once") {
  ScriptedRun run;
  Script& sender = run.Start(10);
  Script& receiver = run.Start(11);
  sender.Write(format::ShmSpace{.device = kShmDevice, .bytes = 1 << 20, .free_bytes = 1 << 20});
  sender.CreateSegment(3, 1, 4096, 1);
  sender.Unlink(1, 4096);
  receiver.ReceiveSegment(3, 1, 2);
  sender.Close(3);
  const Timelines timelines = OverviewOf(run.Replay(), Subject::kShm).timelines;
  REQUIRE(timelines.shown.size() == 1);
  CHECK(timelines.shown[0].processes.size() == 2);
  CHECK(std::ranges::max(TotalsOf(timelines.shown[0])) == 4096);
}

// "0 1 3: = = x -", for each column.
std::vector<std::string> ColumnsOf(const Lineup& lineup) {
  std::vector<std::string> columns;
  for (const LineupColumn& column : lineup.columns) {
    std::string& text = columns.emplace_back(column.blamed ? "blamed" : "ranks");
    for (const int rank : column.ranks) text += " " + std::to_string(rank);
    text += ": ";
    for (const LineupCall& call : column.calls) text += "=x-?"[static_cast<size_t>(call.state)];
  }
  return columns;
}

TEST_CASE("Ranks that made the same calls share a column") {
  ScriptedJob job(4);
  job.Train(10);
  for (int rank = 0; rank < 4; ++rank) job[rank].Call({.count = rank == 2 ? 64U : 128U});
  job[0].Steps(1);
  job.KillAll(SIGTERM);
  const Lineup lineup = OverviewOf(job.Replay()).lineups.at(0);
  CHECK(lineup.parted == 11);
  CHECK(lineup.positions == std::vector<uint64_t>{7, 8, 9, 10, 11, 12});
  CHECK(ColumnsOf(lineup) ==
        std::vector<std::string>{"ranks 1 3: =====-", "blamed 2: ====x-", "ranks 0: ======"});
  CHECK(lineup.columns[1].calls[4].call->what == "ncclAllReduce of 64 float32");
}

TEST_CASE("Ranks in step have no lineup") {
  ScriptedJob job(2);
  job.Train(10);
  for (ScriptedRank& rank : job.ranks) rank.Exit();
  const Overview overview = OverviewOf(job.Replay());
  CHECK(overview.lineups.empty());
  CHECK(overview.communicators.size() == 1);
}

// Each byte of these names takes six in the page.
TEST_CASE("A page stays within its bound whatever the report holds") {
  const std::string name(2048, '<');
  const Ledger ledger;
  ScriptedStacks stacks(ledger);
  Report report = {.processes = std::vector(300, ProcessRow{.command = {name}}),
                   .gaps = std::vector(200, name)};
  for (uint32_t line = 1; line <= 100; ++line) {
    report.findings.push_back({.cause = &causes::kGrowing,
                               .summary = "finding " + std::to_string(line) + name,
                               .evidence = {{name, Site{name, line, name}}}});
  }
  std::ostringstream out;
  RenderHtml(report, {}, stacks, out);
  const std::string page = out.str();
  CHECK(page.size() < kLargestPage);
  CHECK(page.size() > kLargestPage / 4);
  CHECK(page.find(R"("summary":"finding 100)") != std::string::npos);
  CHECK(page.find(R"("leftOut":[")") != std::string::npos);
}

}  // namespace
}  // namespace gputrace
