// Segments take whole pages of the traced machine, whatever those of the one that reads its trace.
#include "tests/analyzer/scripted_report.h"
#include "tests/catch.h"

namespace gputrace {
namespace {

TEST_CASE("Segments that are left behind are markers if each has only one page") {
  constexpr uint64_t kSize = 64 << 10;
  // Traces of version 1 do not give it.
  const uint64_t page = GENERATE(0, 4 << 10, 16 << 10, 64 << 10);
  ScriptedRun run;
  Script& job = run.Start(10);
  job.Write(format::ShmSpace{
      .device = kShmDevice, .bytes = 1 << 30, .free_bytes = 1 << 30, .page_size = page});
  for (uint64_t fd = 3; fd < 35; ++fd) {
    job.CreateSegment(fd, fd, kSize, 1);
    job.Close(fd);
  }
  job.Exit();
  const std::vector<Finding> findings = ReportOf(run).findings;
  REQUIRE(findings.size() == (page == kSize ? 0 : 1));
  for (const Finding& finding : findings) CHECK(TotalOf(finding.holders).bytes == 32 * kSize);
}

}  // namespace
}  // namespace gputrace
