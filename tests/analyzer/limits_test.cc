// Locked memory, threads and library handles, on scripted and random traces.
#include <array>
#include <set>
#include <sstream>

#include "tests/analyzer/random_record.h"
#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/ledger/live_holdings.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

constexpr uint64_t kPageSize = 4096;
constexpr std::string_view kDescriptor = "cudnn-tensor-descriptor";

std::vector<Finding> FindingsOf(const Ledger& ledger, std::vector<SuppressionRule> rules = {}) {
  ScriptedStacks stacks(ledger);
  const Report report = BuildReport(ledger, stacks, Subject::kEverything, true, std::move(rules));
  std::ostringstream out;
  RenderJson(report, stacks, out);
  return report.findings;
}

TEST_CASE("Each locked page belongs to the line that locked it last") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    RandomRecords random(seed);
    ScriptedRun run;
    Script& script = run.Start(10);
    std::array<uint8_t, 64> lines = {};
    for (int i = 0; i < 100; ++i) {
      const uint64_t first = 1 + random.Below(47);
      const uint64_t pages = 1 + random.Below(16);
      const auto line = static_cast<uint8_t>(random.Below(4));
      std::fill_n(lines.begin() + first, pages, line);
      const uint64_t call = script.Call(line == 0 ? "munlock" : "mlock", format::kLockedMemory);
      if (line == 0) {
        script.Write(format::Release{call, {first * kPageSize}, pages * kPageSize});
      } else {
        script.Write(
            format::Acquire{call, script.Line(line), {first * kPageSize}, 0, pages * kPageSize});
      }
    }
    const Ledger ledger = run.Replay();
    std::array<uint64_t, 4> bytes = {};
    for (const Holding& held : LiveHoldings(ledger, 0, format::kLockedMemory))
      bytes[LineOf(ledger, held.stack)] = held.amount.bytes;
    for (uint8_t line = 1; line < 4; ++line)
      CHECK(bytes[line] == std::ranges::count(lines, line) * kPageSize);
  }
}

TEST_CASE("A handle that is not known is a misuse only if the trace can tell") {
  ScriptedRun run;
  Script& script = run.Start(10);
  script.Write(format::Acquire{script.Call("create", kDescriptor), script.Line(1), {0x1000}});
  script.Write(format::Release{script.Call("destroy", kDescriptor), {0x2000}, 0, script.Line(2)});
  script.Exit();
  Ledger ledger = run.Replay();
  Process& process = ledger.processes[0];
  SECTION("it is whole") {
    const std::vector<Finding> findings = FindingsOf(ledger);
    REQUIRE(findings.size() == 1);
    CHECK(findings[0].failure->site.line == 2);
  }
  SECTION("records were lost") {
    process.lost_records = 1;
    CHECK(FindingsOf(ledger).empty());
  }
  SECTION("tracing began late") {
    process.began_mid_life = true;
    CHECK(FindingsOf(ledger).empty());
  }
}

TEST_CASE("Any records of threads, locks and handles give a report") {
  std::set<std::string> causes;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    RandomRecords random(seed);
    ScriptedRun run;
    Script& script = run.Start(1);
    Script& monitor = run.Monitor();
    script.Call("pthread_create", format::kThread);
    script.Call("join", format::kJoinableThread);
    script.Call(seed % 2 == 0 ? "mlock" : "mlockall", format::kLockedMemory);
    script.Call("destroy", kDescriptor);
    script.Line(1);
    script.Line(2);
    for (int i = 0; i < 100; ++i) {
      script.Write(random.Make<format::Acquire>());
      script.Write(random.Make<format::Release>());
      if (random.Below(8) != 0) continue;
      run.Wait(2 * kSecond);
      script.Write(random.Make<format::Limits>());
      script.Write(format::Refuse{1 + random.Below(3), random.Below(3),
                                  std::array<uint64_t, 3>{EAGAIN, ENOMEM, EPERM}[random.Below(3)],
                                  random.Number()});
      if (random.Below(2) == 0) script.Write(random.Make<format::Usage>());
      monitor.Write(random.Make<format::Tasks>());
    }
    script.Exit(seed % 3);
    const SuppressionRule rule = {SuppressionRule::Field::kFile, "train.py", 1};
    for (const Finding& finding : FindingsOf(run.Replay(), {rule}))
      causes.insert(std::string(finding.cause->name));
  }
  CHECK(causes.contains("threads"));
  CHECK(causes.contains("locked-memory"));
  CHECK(causes.contains("cudnn"));
}

}  // namespace
}  // namespace gputrace
