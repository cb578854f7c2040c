// From scripted looks to the keeper, the acquittal and the cure that a report gives.
#ifdef GPUTRACE_CATCH2_V3
#include <catch2/matchers/catch_matchers_string.hpp>
#endif

#include "absl/strings/str_join.h"
#include "tests/analyzer/scripted_loop.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "trace_format/limited.h"

namespace gputrace::looked_at {
namespace {

#ifdef GPUTRACE_CATCH2_V3
auto Contains(const std::string& text) { return Catch::Matchers::ContainsSubstring(text); }
#else
using Catch::Contains;
#endif
using inspect::How;
using inspect::Keeper;
using scripted::kMega;
using scripted::kOtherLine;
using scripted::kOwnLine;

constexpr int kKeptSteps = 200;

Keeper ListOf(std::string path, std::string element = "torch.Tensor") {
  return {.path = std::move(path),
          .type = "list",
          .element_type = std::move(element),
          .length = kKeptSteps,
          .owner = "__main__",
          .users = true};
}

// A loop that keeps a mebibyte, or one item, in each step.
class KeepingJob {
 public:
  struct Part {
    Keeper keeper;
    double share = 1;
    double from = 0;  // When it was acquired, as shares of the time since the loop began.
    double to = 1;
    uint8_t line = 0;  // If it keeps from only one.
  };

  explicit KeepingJob(std::string_view resource = format::kTensor) : resource_(resource) {}

  std::vector<uint64_t> Keep(int steps = kKeptSteps, uint8_t line = kOwnLine) {
    held_[line] += steps * (resource_->in_bytes() ? kMega : 1);
    return loop.Keep(steps, resource_->name, line, resource_->in_bytes() ? kMega : 0);
  }

  void LookAt(const std::vector<Part>& parts, std::vector<std::string> gaps = {}) {
    Look look = {.time = loop.run.now(), .gaps = std::move(gaps)};
    const auto at = [&](double share) {
      return start_ + static_cast<Time>(share * static_cast<double>(look.time - start_));
    };
    for (const Part& part : parts) look.keepers.push_back({part.keeper});
    for (const auto& [number, weight] : held_) {
      LineHeld& line = look.lines.emplace_back(LineHeld{
          {resource_, "train.py", number, resource_ == resources::kHeap ? call.library : ""},
          weight});
      for (const Part& part : parts) {
        if (part.line != 0 && part.line != number) continue;
        line.shares.push_back({static_cast<size_t>(&part - parts.data()),
                               static_cast<uint64_t>(part.share * static_cast<double>(weight)),
                               at(part.from), at(part.to)});
      }
    }
    const auto write = [&](const auto& record) { monitor_.WriteAtOnce(record); };
    look.Write(loop.main.header().pid, look.time, write, write, write);
  }

  // All that the report says, a finding or a gap to a line.
  std::string End(uint64_t status = 0) {
    monitor_.Write(format::MonitorEnd{});
    return absl::StrJoin(loop.End(status, [&](const Ledger& ledger) { return Say(ledger); }), "\n");
  }

  std::string KeptBy(const Keeper& keeper) {
    Keep();
    LookAt({{keeper}});
    return End();
  }

  scripted::Loop loop{50 * kMillisecond};
  NativeCall call;           // Beneath every line.
  std::string file;          // Of a frame beneath every line.
  std::string source;        // Of every line.
  bool in_one_call = false;  // The steps are a library's, and no other line runs.

 private:
  class Stacks : public ScriptedStacks {
   public:
    Stacks(const Ledger& ledger, const KeepingJob& job) : ScriptedStacks(ledger), job_(job) {}
    const Origin& OriginOf(StackId stack) override {
      static const Origin kNoLine;
      const Origin& own = ScriptedStacks::OriginOf(stack);
      return job_.in_one_call && own.site.line == scripted::kStepLine ? kNoLine : own;
    }
    NativeCall NativeCallOf(StackId /*stack*/) override { return job_.call; }
    std::vector<Frame> FramesOf(StackId stack) override {
      std::vector<Frame> frames = ScriptedStacks::FramesOf(stack);
      frames.insert(frames.begin(), {.file = job_.file});
      return frames;
    }
    Site SiteAt(const Frame& frame) override {
      return {frame.file, frame.line, frame.function, Site::Via::kOwnCode, job_.source};
    }

   private:
    const KeepingJob& job_;
  };

  scripted::Said Say(const Ledger& ledger) const {
    Stacks stacks(ledger, *this);
    const Report report = BuildReport(ledger, stacks, Subject::kEverything, false);
    scripted::Said said = GapsOfLooks(ledger, report.findings);
    for (const Finding& finding : report.findings) {
      std::string& text = said.emplace_back(std::string(NameOf(finding.severity)) + ":");
      // The rest has times and estimates, which a fold may round.
      for (const auto& [sentence, site] : finding.evidence) {
        if (sentence.find(" for ") != std::string::npos &&
            sentence.find("levelling") != std::string::npos)
          continue;
        if (sentence.find("grows by") == std::string::npos)
          text += " " + sentence + (site ? " " + Where(*site) : "");
      }
      text += " Fix: " + absl::StrJoin(finding.advice, " ");
    }
    return said;
  }

  ResourceId resource_;
  Script& monitor_ = loop.run.Monitor();
  Time start_ = loop.run.now();
  std::map<uint8_t, uint64_t> held_;
};

TEST_CASE("A partial look has the line that an earlier one found for the same keeper") {
  const std::string path = GENERATE("history", "other");
  const bool partial = GENERATE(true, false);
  Keeper earlier = ListOf(path);
  earlier.site = {"train.py", 77, "main"};
  KeepingJob job;
  job.Keep();
  job.LookAt({{earlier}});
  job.Keep();
  job.LookAt({{ListOf("history")}}, std::vector<std::string>(partial ? 1 : 0, "It is partial."));
  const std::string said = job.End();
  CHECK_THAT(said, Contains("`history`"));
  CHECK((said.find("train.py:77") != std::string::npos) == (partial && path == "history"));
}

TEST_CASE("A leak is told by its keeper, and by the line that adds to that") {
  Keeper seen = ListOf("seen");
  seen.site = {"hooks.py", 8, "watch"};
  CHECK(KeepingJob().KeptBy(seen) ==
        "warning: 200 MiB are kept by `seen`, a list of 200 tensors. It grows at hooks.py:8 "
        "Fix: Move each to the CPU, or clear `seen` once you have used it.");
}

TEST_CASE("The cure follows from how the keeper keeps") {
  const auto [how, element, cure] = GENERATE(table<How, std::string, std::string>({
      {How::kGraph, "torch.Tensor", "x.item() or x.detach() in `kept`"},
      {How::kView, "torch.Tensor", "x.clone() in `kept`"},
      {How::kView, "numpy.ndarray", "x.copy() in `kept`"},
      {How::kTraceback, "ValueError", "str(error)"},
      {How::kGarbage, "", "gc.collect()"},
  }));
  Keeper keeper = ListOf("kept", element);
  keeper.how = how;
  const std::string said = KeepingJob().KeptBy(keeper);
  CHECK_THAT(said, Contains(cure));
  if (how != How::kGraph) CHECK_THAT(said, !Contains("detach"));
}

TEST_CASE("What grew is named, and not a larger buffer or data set from the same line") {
  KeepingJob job;
  job.Keep();
  const auto [from, to] = GENERATE(std::pair(0.0, 0.02), std::pair(0.9, 1.0));
  job.LookAt({{ListOf("innocent"), 0.7, from, to}, {ListOf("grown"), 0.3}});
  CHECK_THAT(job.End(), Contains("`grown`") && !Contains("innocent"));
}

TEST_CASE("A keeper of a small part of a line is not named") {
  KeepingJob job;
  job.Keep();
  job.LookAt({{ListOf("few"), 0.2}});
  CHECK_THAT(job.End(), Contains("warning") && !Contains("few"));
}

TEST_CASE("An earlier look has the locals that are gone by the last, if it saw enough") {
  const int seen = GENERATE(2, 100);
  KeepingJob job;
  job.Keep(seen);
  job.LookAt({{ListOf("local")}});
  job.Keep(kKeptSteps - seen);
  job.LookAt({});
  const std::string said = job.End();
  if (seen == 2) CHECK_THAT(said, Contains("warning") && !Contains("local"));
  if (seen == 100)
    CHECK_THAT(said, Contains("At the last look, 5 s in, 100 MiB were kept by `local`"));
}

TEST_CASE("A keeper whose things were given back since is not named") {
  KeepingJob job;
  std::vector<uint64_t> warm_up = job.Keep(kKeptSteps / 2);
  job.LookAt({{ListOf("warm_up")}});
  const bool cleared = GENERATE(true, false);
  if (cleared) job.loop.Give(format::kTensor, warm_up);
  job.Keep(4 * kKeptSteps);
  const std::string said = job.End();
  CHECK_THAT(said, Contains("warning"));
  CHECK((said.find("warm_up") == std::string::npos) == cleared);
}

TEST_CASE("A full keeper whose elements grow is a leak") {
  KeepingJob job;
  Keeper full = ListOf("recent");
  full.bound = full.length;
  for (int half = 0; half < 2; ++half) {
    job.Keep();
    job.LookAt({{full}});
  }
  CHECK_THAT(job.End(), Contains("warning"));
}

TEST_CASE("Two lines with one keeper are one finding") {
  KeepingJob job;
  for (int step = 0; step < kKeptSteps; ++step) {
    job.Keep(1);
    job.Keep(1, kOtherLine);
  }
  const bool looked = GENERATE(true, false);
  if (looked) job.LookAt({{ListOf("both")}});
  const std::string said = job.End();
  CHECK(std::ranges::count(said, '\n') == (looked ? 0 : 1));
  if (looked) CHECK_THAT(said, Contains("400 MiB are kept by `both`"));
}

TEST_CASE("A bound acquits growth if it fits under the limit") {
  Keeper files = ListOf("files", "_io.FileIO");
  files.type = "collections.deque";
  files.bound = GENERATE(as<uint64_t>(), 300, 5000);
  KeepingJob job(format::kFd);
  job.loop.main.Write(format::Limits{.fds = 1024});
  const std::string said = job.KeptBy(files);
  if (files.bound == 300U) CHECK(said.empty());
  if (files.bound == 5000U)
    CHECK_THAT(said, Contains("warning") && Contains("when full it takes about 5,000") &&
                         Contains("Lower the bound"));
}

TEST_CASE("A large buffer that has not filled yet is a note") {
  Keeper buffer = ListOf("buffer");
  buffer.bound = 2 * kKeptSteps;
  CHECK_THAT(KeepingJob().KeptBy(buffer),
             Contains("note:") && Contains("stops growing at 400 items, with about 400 MiB"));
}

TEST_CASE("A bounded buffer does not hide a smaller leak in the same heap") {
  KeepingJob job(format::kHeap);
  for (int step = 0; step < kKeptSteps; ++step) {
    job.Keep(2);
    job.Keep(1, kOtherLine);
  }
  Keeper buffer = ListOf("buffer");
  buffer.bound = 2 * kKeptSteps;
  Keeper other = ListOf("other");
  const bool leaks = GENERATE(true, false);
  if (!leaks) other.bound = buffer.bound;
  job.LookAt({{.keeper = buffer, .line = kOwnLine}, {.keeper = other, .line = kOtherLine}});
  CHECK_THAT(job.End(),
             Contains(leaks ? "warning" : "note") && Contains(leaks ? "`other`" : "`buffer`"));
}

TEST_CASE("A full keeper does not acquit what goes on growing beside it") {
  KeepingJob job;
  job.Keep(kKeptSteps / 4);
  Keeper full = ListOf("recent");
  full.bound = full.length;
  job.LookAt({{full}});
  job.Keep();
  CHECK_THAT(job.End(), Contains("warning"));
}

TEST_CASE("What one run of a line assigns is its result") {
  const auto [source, leaks] = GENERATE(table<std::string, bool>({
      {"forest = Forest(160).fit(x, y)", false},
      {"score, forest = search(x)", false},
      {"forest = grow(forest)", true},
      {"forest += grow()", true},
      {"forest[i] = grow()", true},
      {"forests = grow()", true},
      {"forest = torch.cat(", true},
  }));
  KeepingJob job;
  job.source = source;
  job.in_one_call = true;
  Keeper trees = ListOf("forest.trees");
  const std::string scope = GENERATE("main", "other");
  trees.frame = {"train.py", 1, scope};
  CHECK(job.KeptBy(trees).starts_with(leaks || scope != "main" ? "warning" : "note"));
}

TEST_CASE("A local of a library's one long call is its result, if the job ended well") {
  Keeper local = ListOf("trees");
  local.users = false;
  local.frame = {"/env/site-packages/forest/fit.py", 1, "fit"};
  KeepingJob job;
  job.in_one_call = GENERATE(true, false);
  job.Keep();
  job.LookAt({{local}});
  const uint64_t status = GENERATE(0, 1);
  CHECK(job.End(status).starts_with(status == 0 && job.in_one_call ? "note" : "warning"));
}

TEST_CASE("Native code is blamed only where a library took it") {
  KeepingJob job(format::kFd);
  const bool by_library = GENERATE(true, false);
  job.call = {
      .library = by_library ? "/env/site-packages/h5py.libs/libhdf5.so.200" : "/usr/bin/python3",
      .package = "h5py",
      .package_version = "3.4.0",
      .interpreter = !by_library};
  CHECK_THAT(job.KeptBy({.how = How::kNative}),
             Contains(by_library ? "The leak is inside h5py 3.4.0" : "Close each one"));
}

TEST_CASE("Each idiom of a keeper has its cure") {
  const auto [type, cure] = GENERATE(table<std::string, std::string>({
      {"matplotlib._pylab_helpers.Gcf", "plt.close"},
      {"torchmetrics.metric.Metric", "reset()"},
      {"itertools.cycle", "yield from"},
      {"multiprocessing.pool.IMapUnorderedIterator", "imap"},
      {"logging.Logger", "removeHandler"},
  }));
  Keeper keeper = ListOf("kept");
  CHECK_THAT(KeepingJob().KeptBy(keeper), !Contains(cure));
  keeper.types_on_path = {"dict", type};
  CHECK_THAT(KeepingJob().KeptBy(keeper), Contains(cure));
}

TEST_CASE("Each idiom of a stack has its cure, with no look") {
  const auto [resource, file, cure] = GENERATE(table<std::string_view, std::string, std::string>({
      {format::kFd, "/PIL/Image.py", "load()"},
      {format::kFd, "/tensorboard/summary/writer/event_file_writer.py", "one SummaryWriter"},
      {format::kThread, "/tensorboard/summary/writer/event_file_writer.py", "one SummaryWriter"},
      {format::kThread, "/tensorboardX/event_file_writer.py", "upgrade tensorboardX"},
      {format::kHeap, "/jax/_src/compiler.py", "JAX compiles"},
      {format::kHeap, "/jax/_src/interpreters/mlir.py", "JAX compiles"},
      {format::kHeap, "/torch/_dynamo/convert_frame.py", "torch.compile keeps compiling"},
      {format::kMapping, "/pyarrow/libarrow.so.2100", "release_unused()"},
  }));
  const bool through_it = GENERATE(true, false);
  KeepingJob job(resource);
  job.file = "/env/site-packages" + (through_it ? file : "/torch/_dynamo/eval_frame.py");
  job.Keep();
  const std::string said = job.End();
  CHECK_THAT(said, Contains("warning"));
  CHECK((said.find(cure) != std::string::npos) == through_it);
}

TEST_CASE("A variable of the user's comes before a compiler's idiom") {
  KeepingJob job(format::kHeap);
  job.file = "/env/site-packages/jax/_src/compiler.py";
  CHECK_THAT(job.KeptBy(ListOf("programs")), Contains("Keep less in `programs`"));
}

TEST_CASE("An open HDF5 file is kept by its dataset") {
  CHECK_THAT(KeepingJob(format::kFd).KeptBy(ListOf("labels", "h5py._hl.dataset.Dataset")),
             Contains("dataset[()]"));
  CHECK_THAT(KeepingJob(format::kFd).KeptBy(ListOf("labels", "socket.socket")),
             Contains("take it out of `labels`"));
}

TEST_CASE("A look that saw nothing leaves a gap, and the general cure") {
  KeepingJob job;
  job.Keep();
  job.LookAt({}, {"No keeper is named: no rights."});
  CHECK_THAT(job.End(),
             Contains("No keeper is named: no rights.\nwarning") && !Contains("kept by"));
}

}  // namespace
}  // namespace gputrace::looked_at
