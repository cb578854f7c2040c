// Verdicts on a full card, each beside its look-alike.
#include <deque>
#include <random>

#include "tests/analyzer/scripted_gpu.h"
#include "tests/catch.h"
#include "tools/replay/expandable_segment.h"

namespace gputrace {
namespace {

using Gpu = ScriptedGpu;

constexpr uint64_t kCard = 1024 * kGpuMiB;

// Eight layers of 4 MiB, trained with Adam. Lines: 2 moves it, 10 makes the batch, 11 calls it, 12
// is backward() and 13 the optimizer's step.
class ScriptedTraining {
 public:
  static constexpr uint64_t kLayers = 8;

  explicit ScriptedTraining(Gpu& gpu, uint64_t weight = 4 * kGpuMiB) : gpu_(gpu), weight_(weight) {
    for (uint64_t i = 0; i < kLayers; ++i) gpu.Tensor(Gpu::Moving(2), weight);
  }

  // False if the card was full. `keeps` of the layers' outputs outlive it.
  bool Step(uint64_t activation, uint64_t keeps = 0) {
    gpu_.run().Wait(pause);
    std::vector<uint64_t> saved = {gpu_.Tensor(Gpu::At(10), 4096)};
    for (uint64_t layer = 0; layer < kLayers; ++layer) {
      gpu_.run().Wait(pause);
      if (!Make(Gpu::InModel(11, 5), activation, saved, layer)) return false;
      if (layer < keeps) saved.pop_back();
    }
    std::vector<uint64_t> gradients;
    gpu_.Backward(12, [&](auto operation) {
      gpu_.Free(saved);
      if (state_.empty()) gpu_.Tensor(operation(9), weight_);  // cuBLAS's workspace.
      for (uint64_t i = 0; i < kLayers; ++i)
        gradients.push_back(gpu_.Tensor(operation(2), weight_));
    });
    while (state_.size() < 2 * kLayers) {
      gpu_.run().Wait(pause);
      if (!Make(Gpu::InAdam(13, "_init_group"), weight_, state_)) return false;
    }
    std::vector<uint64_t> roots;
    while (roots.size() < kLayers) {
      if (!Make(Gpu::InAdam(13, "_multi_tensor_adam"), weight_, roots)) return false;
    }
    gpu_.Free(roots);
    gpu_.Free(gradients);
    return true;
  }

  bool surveyed = false;
  Time pause = kMillisecond;

 private:
  bool Make(const Gpu::Calls& calls, uint64_t size, std::vector<uint64_t>& into,
            std::optional<uint64_t> layer = {}) {
    if (gpu_.Fits(size)) return into.push_back(gpu_.Tensor(calls, size)), true;
    const ModelOutline outline = {.parameters = kLayers * weight_,
                                  .trained = kLayers * weight_,
                                  .item_size = 4,
                                  .optimizer = "Adam",
                                  .family = "adam",
                                  .layers = kLayers,
                                  .layer_parameters = weight_,
                                  .layers_done = layer,
                                  .batch = layer ? 32U : 0U};
    gpu_.Fail(calls, size, surveyed ? std::optional(outline) : std::nullopt);
    return false;
  }

  Gpu& gpu_;
  uint64_t weight_;
  std::vector<uint64_t> state_;
};

const Finding& OnlyGpuOom(Gpu& gpu, const Cause& cause = causes::kLiveMemory) {
  const Report& report = gpu.Judge();
  REQUIRE(KindsOf(report) == "error gpu-oom");
  REQUIRE(report.findings[0].cause->name == cause.name);
  return report.findings[0];
}

std::string RemediesOf(const Finding& finding) {
  std::string text;
  for (const Fit& fit : finding.step->fits) {
    for (const Remedy& remedy : fit.remedies)
      text +=
          NameOf(remedy.kind) + (remedy.parts > 1 ? "/" + std::to_string(remedy.parts) : "") + "+";
    text.back() = ' ';
  }
  return text;
}

bool Advises(const Finding& finding, std::string_view words) {
  return finding.advice.size() == 1 && finding.advice[0].find(words) != std::string::npos;
}

TEST_CASE("what each step leaves behind is a leak, with its rate") {
  Gpu gpu(kCard);
  ScriptedTraining training(gpu);
  const int fold_at = GENERATE(0, 1, 20);
  uint64_t steps = 0;
  while (training.Step(8 * kGpuMiB, 2)) {
    if (++steps == static_cast<uint64_t>(fold_at)) REQUIRE(FoldSoFar(gpu.run()));
  }
  const Finding& finding = OnlyGpuOom(gpu);
  CHECK(finding.pattern == Pattern::kLeak);
  CHECK(finding.step->leak == 16 * kGpuMiB);
  CHECK(finding.step->leak_steps == steps);
  CHECK(finding.holders[0].role == TensorRole::kKept);
  CHECK(finding.holders[0].site.line == 5);
  CHECK(finding.card->tensors[TensorRole::kParameters] == 32 * kGpuMiB);
  CHECK(finding.card->tensors[TensorRole::kOptimizer] == 64 * kGpuMiB);
  CHECK(!Advises(finding, "batch"));
}

TEST_CASE("a first pass that fills the card is a working set, however long it takes") {
  Gpu gpu(kCard);
  ScriptedTraining training(gpu);
  training.pause = GENERATE(as<Time>(), 1000, kSecond);
  training.surveyed = GENERATE(true, false);
  REQUIRE(!training.Step(180 * kGpuMiB));
  const Finding& finding = OnlyGpuOom(gpu);
  CHECK(finding.pattern == Pattern::kWorkingSet);
  CHECK(finding.holders[0].role == TensorRole::kActivations);
  CHECK(finding.step->at_least == !training.surveyed);
  CHECK(Advises(finding, training.surveyed ? "of 8 in place of 32" : "at most 1/4 of this one"));
  // Weights, moments, eight layers' outputs and two gradients of one.
  if (training.surveyed) CHECK(finding.step->needs / kGpuMiB == 32 + 64 + 10 * 180);
}

TEST_CASE("an optimizer's state that does not fit gets no advice on the batch") {
  Gpu gpu(kCard);
  const auto [weight, remedies] = GENERATE(table<uint64_t, std::string>({
      {26, "fused-optimizer 8-bit-optimizer bfloat16 sharding/2 "},
      {36, "8-bit-optimizer bfloat16 sharding/2 "},
      {52, "sharding/4 "},
  }));
  ScriptedTraining training(gpu, weight * kGpuMiB);
  training.surveyed = true;
  REQUIRE(!training.Step(2 * kGpuMiB));
  const Finding& finding = OnlyGpuOom(gpu);
  CHECK(RemediesOf(finding) == remedies);
  CHECK(finding.card->tensors[TensorRole::kGradients] == 8 * weight * kGpuMiB);
  CHECK(finding.step->needs / kGpuMiB == 5 * 8 * weight);
}

TEST_CASE("one step far larger than the others is told, and a small leak beside it is not blamed") {
  Gpu gpu(kCard);
  ScriptedTraining training(gpu);
  for (int step = 0; step < 10; ++step) REQUIRE(training.Step(8 * kGpuMiB, 1));
  REQUIRE(!training.Step(160 * kGpuMiB));
  const Finding& finding = OnlyGpuOom(gpu);
  CHECK(finding.pattern == Pattern::kWorkingSet);
  CHECK(finding.step->number == 11);
  CHECK(Advises(finding, "the input that makes this step so large"));
}

TEST_CASE("what piled up long ago is no leak") {
  Gpu gpu(kCard);
  ScriptedTraining training(gpu);
  for (int step = 0; step < 60; ++step) REQUIRE(training.Step(32 * kGpuMiB, step < 15 ? 1 : 0));
  REQUIRE(!training.Step(60 * kGpuMiB));
  CHECK(OnlyGpuOom(gpu).pattern == Pattern::kWorkingSet);
}

TEST_CASE("a slow first step of a healthy job is no growth, and slow steps that keep tensors are") {
  Gpu gpu(kCard);
  ScriptedTraining training(gpu, 16 * kGpuMiB);
  const bool leaks = GENERATE(false, true);
  training.pause = 100 * kMillisecond;
  for (int step = 0; step < (leaks ? 20 : 1); ++step)
    REQUIRE(training.Step(8 * kGpuMiB, leaks ? 1 : 0));
  gpu.job().Exit();
  CHECK(KindsOf(gpu.Judge()) == (leaks ? "warning leak" : ""));
}

TEST_CASE(
    "a result that is replaced by a larger one in each step is a leak, unless generate() has it") {
  Gpu gpu(kCard);
  const bool generates = GENERATE(false, true);
  const Gpu::Calls joins =
      generates ? Gpu::At(11, {{"/env/site-packages/transformers/generation/utils.py", "_sample"}})
                : Gpu::At(12);
  gpu.Tensor(Gpu::Moving(2), kGpuMiB);
  uint64_t size = 16 * kGpuMiB;
  for (uint64_t result = 0; gpu.Fits(size + 16 * kGpuMiB); size += 16 * kGpuMiB) {
    const uint64_t piece = gpu.Tensor(Gpu::InModel(11, 5), 16 * kGpuMiB);
    const uint64_t before = std::exchange(result, gpu.Tensor(joins, size));
    if (before != 0) gpu.Free(before);
    gpu.Free(piece);
  }
  gpu.Tensor(Gpu::InModel(11, 5), 16 * kGpuMiB);
  gpu.Fail(joins, size);
  const Finding& finding = gpu.Judge().findings.at(0);
  CHECK(finding.pattern == (generates ? Pattern::kWorkingSet : Pattern::kLeak));
  if (!generates) CHECK(finding.step->leak == 16 * kGpuMiB);
}

TEST_CASE("a loop of the user's over time steps is one step, once a backward pass has shown that") {
  Gpu gpu(kCard);
  gpu.Tensor(Gpu::Moving(2), kGpuMiB);
  for (const uint64_t length : {40, 40, 55}) {
    std::vector<uint64_t> saved = {gpu.Tensor(Gpu::At(9), 512)};
    for (uint64_t i = 0; i < length && gpu.Fits(20 * kGpuMiB); ++i) {
      saved.push_back(gpu.Tensor(Gpu::InModel(11, 5), 20 * kGpuMiB));
      saved.push_back(gpu.Tensor(Gpu::At(12), 512));
    }
    if (length == 40) gpu.Backward(13, [&](auto /*operation*/) { gpu.Free(saved); });
  }
  gpu.Fail(Gpu::InModel(11, 5), 20 * kGpuMiB);
  CHECK(OnlyGpuOom(gpu).pattern == Pattern::kWorkingSet);
}

TEST_CASE("a queue of batches is a leak only if it gets ever longer") {
  Gpu gpu(kCard);
  const bool bounded = GENERATE(true, false);
  const int fold_at = GENERATE(0, 30);
  gpu.Tensor(Gpu::Moving(2), 500 * kGpuMiB);
  std::deque<uint64_t> queue;
  for (int step = 1; step < 100 && gpu.Fits(260 * kGpuMiB); ++step) {
    queue.push_back(gpu.Tensor(Gpu::At(10), 16 * kGpuMiB));
    if (bounded ? queue.size() > 8 : step % 4 != 0 && step > 4) {
      gpu.Free(queue.front());
      queue.pop_front();
    }
    gpu.Free(gpu.Tensor(Gpu::InModel(11, 5), (bounded ? 380 : 240) * kGpuMiB));
    if (step == fold_at) REQUIRE(FoldSoFar(gpu.run()));
  }
  gpu.Tensor(Gpu::At(10), 16 * kGpuMiB);
  gpu.Fail(Gpu::InModel(11, 5), (bounded ? 400 : 240) * kGpuMiB);
  CHECK(OnlyGpuOom(gpu).pattern == (bounded ? Pattern::kWorkingSet : Pattern::kLeak));
}

TEST_CASE("a result that is joined in each step is a leak, though the batches vary") {
  Gpu gpu(kCard);
  gpu.Tensor(Gpu::Moving(2), kGpuMiB);
  uint64_t size = 16 * kGpuMiB;
  for (uint64_t result = 0, step = 0; gpu.Fits(size + 16 * kGpuMiB); size += 16 * kGpuMiB) {
    const uint64_t piece = gpu.Tensor(Gpu::InModel(11, 5), (2 + step++ % 8) * kGpuMiB);
    const uint64_t before = std::exchange(result, gpu.Tensor(Gpu::At(12), size));
    if (before != 0) gpu.Free(before);
    gpu.Free(piece);
  }
  gpu.Tensor(Gpu::InModel(11, 5), 4 * kGpuMiB);
  gpu.Fail(Gpu::At(12), size);
  CHECK(gpu.Judge().findings.at(0).pattern == Pattern::kLeak);
}

TEST_CASE("one torch.load() is no loop of steps, as the user's own loop is") {
  Gpu gpu(kCard);
  const bool loads = GENERATE(true, false);
  const Gpu::Calls calls =
      loads ? Gpu::At(3, {Gpu::Torch("serialization.py", "load")}) : Gpu::At(3);
  gpu.Tensor(Gpu::Moving(2), 600 * kGpuMiB);
  while (gpu.Fits(20 * kGpuMiB)) gpu.Tensor(calls, 20 * kGpuMiB);
  gpu.Fail(calls, 20 * kGpuMiB);
  const Finding& finding = OnlyGpuOom(gpu);
  CHECK(finding.pattern == (loads ? Pattern::kWorkingSet : Pattern::kLeak));
  CHECK(Advises(finding, "map_location") == loads);
}

TEST_CASE("a model with no optimizer is not charged for gradients") {
  Gpu gpu(kCard);
  const bool trains = GENERATE(false, true);
  gpu.Tensor(Gpu::Moving(2), 600 * kGpuMiB);
  gpu.Tensor(Gpu::InModel(11, 5), 300 * kGpuMiB);
  gpu.Fail(Gpu::InModel(11, 6), 200 * kGpuMiB,
           ModelOutline{.parameters = 600 * kGpuMiB,
                        .optimizer = trains ? "SGD" : "",
                        .family = trains ? "sgd" : "",
                        .batch = 64});
  CHECK(Advises(OnlyGpuOom(gpu), "smaller batch") == !trains);
}

TEST_CASE("expandable segments are advised only if they would have helped") {
  Gpu gpu(kCard);
  const bool interleaved = GENERATE(false, true);
  std::vector<uint64_t> temporaries;
  for (int segment = 0; segment < 5; ++segment) {
    const uint64_t start = gpu.Segment(gpu.StackOf(Gpu::At(4)), 200 * kGpuMiB);
    for (uint64_t page = 0; page < (interleaved ? 10 : 1); ++page) {
      const uint64_t address = start + page * 20 * kGpuMiB;
      gpu.Place(gpu.StackOf(Gpu::At(5)), address, 2 * kGpuMiB);
      gpu.Place(gpu.StackOf(Gpu::At(4)), temporaries.emplace_back(address + 2 * kGpuMiB),
                (interleaved ? 18 : 198) * kGpuMiB);
    }
  }
  for (const uint64_t temporary : temporaries) gpu.Vacate(temporary);
  if (GENERATE(false, true)) REQUIRE(FoldSoFar(gpu.run()));
  gpu.Fail(Gpu::At(7), 300 * kGpuMiB);
  CHECK(Advises(OnlyGpuOom(gpu, causes::kFragmentation), "expandable_segments:True") ==
        !interleaved);
}

TEST_CASE("an idle cache is stranded on streams only if it grew while like blocks lay idle") {
  Gpu gpu(kCard);
  const bool one_by_one = GENERATE(true, false);
  std::vector<uint64_t> tensors;
  for (int i = 0; i < 6; ++i) {
    tensors.push_back(gpu.Tensor(Gpu::At(4), 128 * kGpuMiB));
    if (one_by_one) gpu.Vacate(tensors.back());
  }
  for (const uint64_t tensor : tensors) gpu.Vacate(tensor);
  gpu.job().Write(format::Frames{900, 0, 0, {std::string_view("\0\7", 2)}});
  gpu.job().Write(format::Stack{.id = 901, .native = 900});
  gpu.Refuse("cuMemAlloc", format::kGpuMemory, 901, 400 * kGpuMiB);
  gpu.job().Exit(1);
  CHECK(Advises(OnlyGpuOom(gpu, causes::kIdleCache), "Make one stream") == one_by_one);
}

TEST_CASE("streams are blamed for what is not traced only if they are very many") {
  Gpu gpu(kCard);
  const uint64_t streams = GENERATE(128, 2000);
  for (uint64_t key = 1; key <= streams; ++key)
    gpu.job().Write(format::Acquire{gpu.job().Call("cuStreamCreate", format::kStream),
                                    gpu.StackOf(Gpu::At(4)),
                                    {key},
                                    Gpu::OnCard()});
  gpu.Hide(800 * kGpuMiB);
  gpu.Tensor(Gpu::At(3), 210 * kGpuMiB);
  gpu.Fail(Gpu::At(5), 20 * kGpuMiB);
  const Finding& finding = gpu.Judge().findings.at(0);
  CHECK(finding.Is(streams == 128 ? causes::kGpuUnexplained : causes::kLeakedHandles));
}

TEST_CASE(
    "addresses that are refused on an empty card are the fault of ulimit -v, if there is one") {
  const uint64_t limit = GENERATE(uint64_t{0}, uint64_t{1} << 30);
  Gpu gpu(kCard, limit);
  gpu.Refuse("cuMemAddressReserve", format::kGpuRange, gpu.StackOf(Gpu::At(4)), 2 * kCard);
  gpu.job().Exit(1);
  CHECK(Advises(OnlyGpuOom(gpu, limit != 0 ? causes::kGpuAddresses : causes::kGpuUnexplained),
                "ulimit -v") == (limit != 0));
}

TEST_CASE("a library's pool has its own setting") {
  const auto [library, setting] = GENERATE(table<std::string, std::string>({
      {"nvidia/dali/libdali_core.so", "ReleaseUnusedMemory"},
      {"librmm/lib64/librmm.so", "maximum_pool_size"},
      {"rmm/pylibrmm/memory_resource.so", "maximum_pool_size"},
      {"jax_plugins/xla_cuda12/xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_PREALLOCATE"},
      {"other/libother.so", "limit its pool"},
  }));
  Gpu gpu(kCard);
  gpu.job().Write(format::Module{2, "/env/site-packages/" + library});
  gpu.job().Write(format::Frames{900, 0, 0, {"\2\7"}});
  gpu.job().Write(format::Stack{.id = 901, .native = 900});
  gpu.Segment(901, 700 * kGpuMiB);
  gpu.Tensor(Gpu::At(3), 300 * kGpuMiB);
  gpu.Fail(Gpu::At(5), 100 * kGpuMiB);
  CHECK(Advises(OnlyGpuOom(gpu, causes::kOtherLibrary), setting));
}

TEST_CASE("pieces of an expandable segment never overlap, and a restored one places them alike") {
  std::mt19937_64 dice(GENERATE(1, 2, 3));
  ExpandableSegment segment;
  std::vector<ExpandableSegment::Piece> live;
  for (int round = 0; round < 500; ++round) {
    ExpandableSegment restored;
    restored.Restore(live);
    const uint64_t size = (1 + dice() % 64) * kGpuMiB;
    const uint64_t offset = segment.Place(size);
    REQUIRE(restored.Place(size) == offset);
    REQUIRE(std::ranges::none_of(live, [&](const auto& other) {
      return other.offset < offset + size && offset < other.offset + other.size;
    }));
    live.push_back({offset, size});
    REQUIRE(ExpandableSegment::PagesOf(live) <= segment.mapped());
    while (!live.empty() && dice() % 5 < 2) {
      std::swap(live[dice() % live.size()], live.back());
      segment.Free(live.back());
      live.pop_back();
    }
  }
  for (const auto& piece : live) segment.Free(piece);
  CHECK(segment.mapped() == 0);
}

}  // namespace
}  // namespace gputrace
