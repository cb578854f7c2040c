// Recorded jobs get the same verdicts on growth, had they run ten times as fast or as slowly.
#include "spdlog/fmt/fmt.h"
#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/read/merge.h"
#include "tools/render/render.h"
#include "tools/symbolize/stack_names.h"
#include "tools/views/subjects.h"

namespace gputrace {
namespace {

// Writes one host's files again, with every time multiplied.
class ScaledCopy {
 public:
  ScaledCopy(const Trace& trace, const std::filesystem::path& folder, double factor)
      : start_(trace.files[0].header.start_time), factor_(factor), tids_(trace.files.size()) {
    for (const TraceFile& file : trace.files) {
      format::FileHeader header = file.header;
      header.start_time = header.wall_time = Scaled(header.start_time);
      if (header.fork_start_time != 0) header.fork_start_time = Scaled(header.fork_start_time);
      writers_.emplace_back(folder, header);
    }
    Merge(trace.files, *this).Run();
  }

  void Begin(size_t /*file*/) {}
  void End(size_t file, const Damage& /*damage*/) { writers_[file].Flush(); }
  void Handle(const RecordPlace& at, const auto& record) {
    if (std::exchange(tids_[at.file], at.tid) != at.tid)
      writers_[at.file].Write(Scaled(at.time), format::Thread{at.tid});
    writers_[at.file].Write(Scaled(at.time), record);
  }

 private:
  uint64_t Scaled(uint64_t time) const {
    return start_ + static_cast<uint64_t>(static_cast<double>(time - start_) * factor_);
  }

  uint64_t start_;
  double factor_;
  std::vector<uint64_t> tids_;
  std::deque<TraceWriter> writers_;
};

std::vector<std::string> GrowthIn(const Trace& trace, const SavedNames* saved) {
  const Ledger ledger = Replay(trace);
  StackNames names(ledger.stacks, saved);
  std::vector<std::string> verdicts;
  for (const Finding& finding : BuildReport(ledger, names, Subject::kLeaks, false).findings) {
    verdicts.push_back(fmt::format("{} {} at {}", NameOf(finding.severity), finding.cause->name,
                                   finding.holders.empty() ? 0 : finding.holders[0].site.line));
  }
  return verdicts;
}

TEST_CASE("No verdict on growth depends on the speed of the machine") {
  const std::string name =
      GENERATE("leak.growing", "host-growth.heap", "host-growth.mapped", "host-growth.pinned",
               "host-growth.shared", "host-growth.unexplained");
  const Trace trace = OpenTrace({RELEASED_TRACES "/version_1/" + name + ".gtpack"}).value();
  const auto verdicts = GrowthIn(trace, trace.saved_names.get());
  REQUIRE(verdicts.size() == 1);
  for (const double factor : {0.1, 10.0}) {
    CAPTURE(name, factor);
    const ScriptedRun run;
    const ScaledCopy copy(trace, run.folder(), factor);
    CHECK(GrowthIn(OpenTrace({run.folder()}).value(), trace.saved_names.get()) == verdicts);
  }
}

}  // namespace
}  // namespace gputrace
