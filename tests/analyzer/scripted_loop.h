// A scripted job with a training loop, and what the report says of it.
#pragma once

#include <functional>

#include "spdlog/fmt/fmt.h"
#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"
#include "trace_format/gpu.h"

namespace gputrace::scripted {

using Said = std::vector<std::string>;

inline constexpr uint64_t kMega = 1 << 20;
// Lines of the script, by what runs beneath them.
inline constexpr uint8_t kStepLine = 1;
inline constexpr uint8_t kOwnLine = 7;
inline constexpr uint8_t kOtherLine = 8;
inline constexpr uint8_t kLibraryLine = 100;
inline constexpr uint8_t kModelLine = 101;
inline constexpr uint8_t kNoLine = 102;

class LayeredStacks : public ScriptedStacks {
 public:
  using ScriptedStacks::ScriptedStacks;

  const Origin& OriginOf(StackId stack) override {
    Origin origin = ScriptedStacks::OriginOf(stack);
    origin.deep_in_package = origin.site.line >= kLibraryLine;
    origin.direct = !origin.deep_in_package;
    origin.whole_model = origin.site.line == kModelLine;
    if (origin.site.line == kNoLine) origin.site.via = Site::Via::kLibrary;
    return origins_.try_emplace(stack, origin).first->second;
  }

 private:
  std::map<StackId, Origin> origins_;
};

// A Python job whose steps take `step`, and each use one block for a moment.
class Loop {
 public:
  explicit Loop(Time step) : step_(step) { script->Write(format::Python{0x030b0000, 1}); }

  // Returns the block's key.
  uint64_t Take(std::string_view resource, uint8_t line, uint64_t size = 0, uint64_t traits = 1) {
    if (resource == format::kTensor) traits = format::GpuTraits{.device = 1}.Packed();
    const uint64_t key = resource == format::kFd ? ++taken_ : ++taken_ << 36;
    script->Write(format::Acquire{script->Call("take " + std::string(resource), resource),
                                  script->Line(line),
                                  {key},
                                  traits,
                                  size});
    return key;
  }

  void Give(std::string_view resource, uint64_t key) {
    script->Write(format::Release{script->Call("give " + std::string(resource), resource), {key}});
  }

  void Give(std::string_view resource, std::vector<uint64_t>& keys) {
    for (const uint64_t key : std::exchange(keys, {})) Give(resource, key);
  }

  void Steps(int count, const std::function<void(int)>& work = [](int) {}) {
    for (int step = 0; step < count; ++step) {
      work(step);
      Give(format::kHeap, Take(format::kHeap, kStepLine, 4096));
      run.Wait(step_);
    }
  }

  std::vector<uint64_t> Keep(int steps, std::string_view resource, uint8_t line,
                             uint64_t size = 0) {
    std::vector<uint64_t> kept;
    Steps(steps, [&](int) { kept.push_back(Take(resource, line, size)); });
    return kept;
  }

  // As torch.cat does. Returns the last block.
  uint64_t Extend(int steps, std::string_view resource, uint8_t line, uint64_t scratch = 0) {
    uint64_t block = Take(resource, line, kMega);
    Steps(steps, [&](int step) {
      const uint64_t size = (step + 2) * kMega;
      if (scratch != 0) Give(resource, Take(resource, kOtherLine, scratch * size));
      Give(resource, std::exchange(block, Take(resource, line, size)));
    });
    return block;
  }

  // The same once the trace is folded.
  Said End(uint64_t status = 0, const std::function<Said(const Ledger&)>& judge = Judge) {
    main.Write(format::Teardown{});
    main.Exit(status);
    const Said said = judge(run.Replay());
    const auto has_ended = [](const TraceFile&) { return true; };
    REQUIRE(Fold(run.folder(), PlaceOf(main.header()), {.has_ended = has_ended}).ok());
    CHECK(judge(run.Replay()) == said);
    return said;
  }

  ScriptedRun run;
  Script& main = run.Start(10);
  Script* script = &main;

 private:
  static Said Judge(const Ledger& ledger) {
    LayeredStacks stacks(ledger);
    Said said;
    for (const Finding& finding :
         BuildReport(ledger, stacks, Subject::kEverything, false).findings) {
      const Holder& top = finding.holders.at(0);
      said.push_back(fmt::format("{}: {} {} at {}", NameOf(finding.severity), top.amount.count,
                                 top.resource->name, top.site.line));
      for (const Finding& effect : finding.effects)
        said.back() += fmt::format(", hence {}", effect.holders.at(0).resource->name);
    }
    return said;
  }

  Time step_;
  uint64_t taken_ = 0;
};

}  // namespace gputrace::scripted
