// A host's summary, from a pack or from another thread, tells as much as its records.
#include "tools/replay/summaries.h"

#include <fstream>

#include "tests/analyzer/random_job.h"
#include "tests/analyzer/reports_of.h"
#include "tests/analyzer/scripted_nccl.h"
#include "tests/catch.h"
#include "tools/fold/fold.h"
#include "tools/pack/pack_writer.h"
#include "tools/read/merge.h"
#include "tools/read/pack_layout.h"
#include "tools/read/pack_summary.h"

namespace gputrace {
namespace {

constexpr int kOddCall = 137;

// Three hosts of two ranks, of which rank 3 makes one early call with another count.
class ScriptedCluster : public ScriptedRun {
 public:
  explicit ScriptedCluster(int steps) {
    for (uint64_t boot = 1; boot <= 3; ++boot) {
      format::FileHeader header = {.boot = boot, .pid = 9};
      header.host[0] = static_cast<char>('a' + boot);
      Script& launcher = Start(header);
      header.parent_pid = header.pid;
      for (header.pid = 100; header.pid < 102; ++header.pid)
        ranks.emplace_back(Start(header), launcher, ranks.size(), 6).Join();
      Wait(kSecond / 3);
    }
    for (ScriptedRank& rank : ranks) {
      const bool odd = &rank == &ranks[3];
      rank.Steps(kOddCall - 1);
      rank.Call({.count = odd ? 7U : 8U}, odd ? 21 : 20);
      rank.Steps(steps);
    }
    // The rest are not seen to end, and so are saved with their images.
    ranks[0].Kill(SIGTERM);
    ranks[3].Kill(SIGTERM);
  }

  std::deque<ScriptedRank> ranks;
};

std::vector<std::string> PackEachHost(const Trace& trace, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::vector<std::string> paths;
  ForEachClock(trace.files, [&](HostFiles files) {
    const std::string& path = paths.emplace_back(folder / std::to_string(paths.size()));
    const Trace host = {.files = {files.begin(), files.end()}};
    REQUIRE(pack::WritePack(host, "run", File(path, O_RDWR | O_CREAT), path, {}).ok());
  });
  return paths;
}

int SummariesIn(const Trace& trace) {
  int count = 0;
  ForEachClock(trace.files,
               [&](HostFiles files) { count += pack::SummaryOf(files).empty() ? 0 : 1; });
  return count;
}

// Choosing files, even all of them, takes their records.
Ledger FromRecords(const Trace& trace, Stretch stretch = {}) {
  return Replay(trace,
                {.with_items = true, .stretch = stretch, .only = [](const auto&) { return true; }});
}

std::string DifferencesFrom(const Trace& records, const Trace& trace, Stretch stretch = {}) {
  const std::vector subjects = {Subject::kEverything, Subject::kNccl, Subject::kLeaks,
                                Subject::kCalls};
  return Differences(ReportsOf(FromRecords(records, stretch), subjects),
                     ReportsOf(Replay(trace, {.with_items = true, .stretch = stretch}), subjects));
}

TEST_CASE("Packs' summaries name the same rank, collective and line as the records") {
  ScriptedCluster cluster(5000);
  const Trace records = cluster.Open();
  const Trace packs = OpenTrace(PackEachHost(records, cluster.folder() / "packs")).value();
  REQUIRE(SummariesIn(packs) == 3);
  const Ledger ledger = Replay(packs);
  const Report report = ScriptedJob::ReportOn(ledger);
  REQUIRE(Verdict(report) == "error count, ranks 3, lines 21 20");
  CHECK(report.findings[0].parting->agreed == kOddCall - 1);
  CHECK(report.findings[0].parting->position == kOddCall);
  CHECK(!ledger.folded.until);
  CHECK(DifferencesFrom(records, packs) == "");
  CHECK(DifferencesFrom(records, packs, {.to = ledger.end - 20 * kMillisecond}) == "");
  CHECK(DifferencesFrom(records, packs, {.from = ledger.end - 20 * kMillisecond}) == "");
}

TEST_CASE("A summary of a folded host still finds a call among the records that are left") {
  ScriptedJob job(3);
  job.Train(1000);
  const auto folded_until = static_cast<uint64_t>(job.now());
  for (int rank = 0; rank < 3; ++rank) {
    job[rank].Steps(kOddCall - 1);
    job[rank].Call({.count = rank == 1 ? 7U : 8U}, rank == 1 ? 21 : 20);
    job[rank].Steps(5000);
  }
  const std::string place = PlaceOf(job.Open().files[0].header);
  REQUIRE(Fold(job.folder(), place,
               {.until = folded_until, .has_ended = [](const auto&) { return false; }})
              .ok());
  const Trace records = job.Open();
  const Trace packs = OpenTrace(PackEachHost(records, job.folder() / "packs")).value();
  REQUIRE(SummariesIn(packs) == 1);
  const Ledger ledger = Replay(packs);
  CHECK(ledger.folded.until);
  CHECK(ScriptedJob::ReportOn(ledger).findings.at(0).parting->position == 1000 + kOddCall);
  CHECK(DifferencesFrom(records, packs) == "");
}

TEST_CASE("A summary has all else that happened on its host") {
  RandomJob job(GENERATE(0, 1, 2, 3));
  // This host's clock begins after the run's, which its pack cannot know.
  Script& elsewhere = job.run().Start({.boot = 7, .pid = 9});
  elsewhere.Open(3, 1);
  Script& script = job.run().Start(5);
  ScriptedRank(script, script, 0, 1).Join();
  for (int step = 0; step < 1500; ++step) job.Step();
  Trace records = job.run().Open();
  records.files.back().header.wall_time = kSecond / 7;
  const Trace packs = OpenTrace(PackEachHost(records, job.run().folder() / "packs")).value();
  REQUIRE(SummariesIn(packs) == 1);
  CHECK(Differences(ReportsOf(FromRecords(records)),
                    ReportsOf(Replay(packs, {.with_items = true}))) == "");
}

TEST_CASE("A summary that is missing, damaged or of other files gives way to the records") {
  ScriptedCluster cluster(1000);
  const Trace records = cluster.Open();
  std::vector<std::string> paths = PackEachHost(records, cluster.folder() / "packs");
  std::vector<std::string> packs;
  std::vector<size_t> ends;
  for (const std::string& path : paths) {
    const std::string& bytes = packs.emplace_back(File(path).Read(0, 1 << 20));
    pack::ChunkHeader chunk = {.kind = pack::Kind::kFile};
    size_t at = sizeof(pack::PackHeader);
    for (; chunk.kind != pack::Kind::kEnd; at += sizeof chunk + chunk.stored)
      bytes.copy(reinterpret_cast<char*>(&chunk), sizeof chunk, at);
    ends.push_back(at);
  }
  std::string& pack = packs[1];
  SECTION("missing") { pack.resize(ends[1]); }
  SECTION("cut short") { pack.pop_back(); }
  SECTION("with a damaged header") { pack[ends[1] + 9] ^= 1; }
  SECTION("with a damaged frame") { pack[pack.size() - 9] ^= 1; }
  SECTION("another host's") { pack = pack.substr(0, ends[1]) + packs[2].substr(ends[2]); }
  std::ofstream(paths[1]) << pack;
  const Trace trace = OpenTrace(paths).value();
  CHECK(SummariesIn(trace) == 2);
  CHECK(trace.gaps.empty());
  CHECK(DifferencesFrom(records, trace) == "");
}

TEST_CASE("A pack's summary does not stand for a later copy of its files") {
  ScriptedCluster cluster(10);
  std::vector<std::string> places = PackEachHost(cluster.Open(), cluster.folder() / "packs");
  cluster.ranks[5].Steps(3);
  const Trace records = cluster.Open();
  places.push_back(records.files.back().path);
  const Trace trace = OpenTrace(places).value();
  CHECK(SummariesIn(trace) == 2);
  CHECK(DifferencesFrom(records, trace) == "");
}

TEST_CASE("Hosts that are replayed side by side give the reports of one replay") {
  ScriptedCluster cluster(40'000);
  const Trace trace = cluster.Open();
  REQUIRE(trace.files.back().header.end > Summaries::kLeastBytesForThread / 2);
  CHECK(DifferencesFrom(trace, trace) == "");
}

}  // namespace
}  // namespace gputrace
