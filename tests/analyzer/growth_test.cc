// The verdict on growth in scripted jobs: each innocent reason, beside the leak that it resembles.
#include <functional>
#include <random>

#include "spdlog/fmt/fmt.h"
#include "tests/analyzer/scripted_loop.h"
#include "tests/catch.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"
#include "trace_format/gpu.h"
#include "trace_format/heap_weight.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

using scripted::kLibraryLine;
using scripted::kMega;
using scripted::kModelLine;
using scripted::kNoLine;
using scripted::kOtherLine;
using scripted::kOwnLine;
using scripted::LayeredStacks;
using scripted::Loop;
using scripted::Said;

#define ANY_LOOP Loop(GENERATE(20 * kMillisecond, 200 * kMillisecond, 2 * kSecond))
#define ANY_MEMORY GENERATE(format::kTensor, format::kHeap)

std::string Of(std::string_view start, std::string_view resource, int line = kOwnLine) {
  return fmt::format("{} {} at {}", start, resource, line);
}

// The heap's figures trail it a little.
bool IsOne(const Said& said, std::string_view severity, std::string_view resource, int line) {
  return said.size() == 1 && said[0].starts_with(severity) &&
         said[0].ends_with(Of("", resource, line));
}

TEST_CASE("A library's pool of events is no leak, unless it is huge") {
  const auto [line, count] =
      GENERATE(table<uint8_t, int>({{kLibraryLine, 50}, {kLibraryLine, 1500}, {kOwnLine, 50}}));
  Loop loop(20 * kMillisecond);
  loop.Keep(count, format::kEvent, line);
  CHECK(loop.End().empty() == (line == kLibraryLine && count == 50));
}

TEST_CASE("Steady growth is a leak, even if main frees it as it returns") {
  Loop loop = ANY_LOOP;
  auto kept = loop.Keep(300, format::kFd, kOwnLine);
  if (GENERATE(false, true)) loop.Give(format::kFd, kept);
  CHECK(loop.End() == Said{"warning: 300 fd at 7"});
}

TEST_CASE("A limit is foreseen only as far as the growth was watched") {
  const Time step = GENERATE(10 * kMillisecond, kSecond);
  const uint64_t limit = GENERATE(1000, 1'000'000);
  Loop loop(step);
  loop.main.Write(format::Limits{limit, limit});
  loop.Keep(300, format::kFd, kOwnLine);
  const Ledger ledger = loop.run.Replay();
  LayeredStacks stacks(ledger);
  const Forecast forecast =
      BuildReport(ledger, stacks, Subject::kEverything, false).findings.at(0).forecast.value();
  if (limit > 1000 && step < kSecond) {
    CHECK_FALSE(forecast.TimeLeft());
  } else {
    const auto steps_left = static_cast<uint64_t>(forecast.TimeLeft().value() / step);
    CHECK((steps_left > (limit - 300) * 97 / 100 && steps_left < (limit - 300) * 103 / 100));
  }
}

TEST_CASE("A few large tensors are a leak, and many tiny ones are not") {
  Loop loop = ANY_LOOP;
  SECTION("large") {
    loop.Keep(15, format::kTensor, kOwnLine, 1024 * kMega);
    CHECK(loop.End() == Said{"warning: 15 tensor at 7"});
  }
  SECTION("middling") {
    loop.Keep(40, format::kTensor, kOwnLine, kMega);
    CHECK(loop.End() == Said{"note: 40 tensor at 7"});
  }
  SECTION("tiny") {
    loop.Keep(2000, format::kTensor, kOwnLine, 512);
    CHECK(loop.End().empty());
  }
}

TEST_CASE("What is over in a moment is start-up, unless the user's line opens very many") {
  Loop loop(50'000);
  SECTION("memory") {
    loop.Keep(300, ANY_MEMORY, kOwnLine, 10 * kMega);
    CHECK(loop.End().empty());
  }
  SECTION("fds") {
    const uint8_t line = GENERATE(kOwnLine, kLibraryLine);
    const int count = GENERATE(60, 300);
    loop.Keep(count, format::kFd, line);
    CHECK(loop.End().size() == (line == kOwnLine && count == 300 ? 1 : 0));
  }
}

TEST_CASE("A leak that is spread over many lines is found in their sum") {
  Loop loop = ANY_LOOP;
  loop.Steps(40, [&](int) {
    for (uint8_t line = 10; line < 30; ++line) loop.Take(format::kTensor, line, kMega / 4);
  });
  const Said said = loop.End();
  CHECK((said.size() == 1 && said[0].starts_with("warning: 40 tensor")));
}

TEST_CASE("Lines that each take something once are no leak") {
  Loop loop = ANY_LOOP;
  loop.Steps(40, [&](int step) { loop.Take(format::kTensor, 10 + step, 100 * kMega); });
  CHECK(loop.End().empty());
}

TEST_CASE("One block that keeps being extended is a leak, unless the whole step grows") {
  Loop loop = ANY_LOOP;
  const std::string_view memory = ANY_MEMORY;
  SECTION("extended") {
    loop.Extend(300, memory, kOwnLine);
    CHECK(IsOne(loop.End(), "warning", memory, kOwnLine));
  }
  SECTION("longer sequences") {
    loop.Extend(300, memory, kOwnLine, 4);
    CHECK(loop.End().empty());
  }
}

TEST_CASE("A library's call may extend its own block, if it then frees it") {
  Loop loop = ANY_LOOP;
  const std::string_view memory = ANY_MEMORY;
  const uint64_t block = loop.Extend(300, memory, kLibraryLine);
  SECTION("freed") {
    loop.Give(memory, block);
    CHECK(loop.End().empty());
  }
  SECTION("freed by an error") {
    loop.Give(memory, block);
    CHECK(IsOne(loop.End(1), "warning", memory, kLibraryLine));
  }
  SECTION("kept") { CHECK(IsOne(loop.End(), "warning", memory, kLibraryLine)); }
}

TEST_CASE("Pieces that are joined were gathered on purpose") {
  Loop loop = ANY_LOOP;
  const std::string_view memory = ANY_MEMORY;
  loop.Keep(200, memory, kOwnLine, kMega);
  const uint64_t size = GENERATE(200, 60, 900);
  loop.Take(memory, kOtherLine, size * kMega);
  const Said said = loop.End();
  CHECK((size == 200 ? said.empty() : IsOne(said, "warning", memory, kOwnLine)));
}

TEST_CASE("Growth that ended long ago is a note, or nothing if it turns over") {
  Loop loop = ANY_LOOP;
  const std::string_view memory = ANY_MEMORY;
  auto kept = loop.Keep(200, memory, kOwnLine, kMega);
  SECTION("an evaluation follows") {
    loop.Steps(100);
    CHECK(IsOne(loop.End(), "note", memory, kOwnLine));
  }
  SECTION("it is given back") {
    loop.Give(memory, kept);
    loop.Steps(100);
    CHECK(IsOne(loop.End(), "note", memory, kOwnLine));
  }
  SECTION("a full cache evicts") {
    loop.Steps(400, [&](int step) {
      loop.Give(memory,
                std::exchange(kept[step % kept.size()], loop.Take(memory, kOwnLine, kMega)));
    });
    CHECK(loop.End().empty());
  }
  SECTION("a brief last act follows") {
    loop.Steps(10);
    CHECK(IsOne(loop.End(), "warning", memory, kOwnLine));
  }
}

TEST_CASE("A buffer that is full only late is no leak, however its blocks are sampled") {
  constexpr uint64_t kInterval = 256 << 10;
  constexpr uint64_t kBlock = 64 << 10;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    Loop loop(kMillisecond);
    std::vector<uint64_t> sampled(seed % 2 == 0 ? 1500 : 2400);
    loop.Steps(3000, [&](int step) {
      uint64_t& key = sampled[step % sampled.size()];
      if (key != 0) loop.Give(format::kHeap, key);
      const bool drawn = random() % format::HeapWeight(kBlock, kInterval) < kBlock;
      key = drawn ? loop.Take(format::kHeap, kOwnLine, kBlock, kInterval) : 0;
    });
    const Said said = loop.End();
    CHECK((said.empty() || IsOne(said, "note", format::kHeap, kOwnLine)));
  }
}

TEST_CASE("Pools, caches and epochs of fds are no leak") {
  using Held = int (*)(int);
  const Held held = GENERATE(
      as<Held>(), [](int step) { return std::min(step * 20, 200); },
      [](int step) { return std::min(step, 150); },
      [](int step) { return 400 * step / (step + 30); }, [](int step) { return step % 40; },
      [](int step) { return step % 70; }, [](int step) { return step % 101; },
      [](int step) { return step < 299 ? 20 : 200; });
  Loop loop = ANY_LOOP;
  std::vector<uint64_t> open;
  loop.Steps(300, [&](int step) {
    while (std::ssize(open) < held(step)) open.push_back(loop.Take(format::kFd, kOwnLine));
    for (; std::ssize(open) > held(step); open.pop_back()) loop.Give(format::kFd, open.back());
  });
  CHECK(loop.End().empty());
}

TEST_CASE("Threads that the program ends were wound down, and those of a pool were not") {
  Loop loop = ANY_LOOP;
  const uint8_t line = GENERATE(kOwnLine, kLibraryLine);
  auto threads = loop.Keep(40, format::kThread, line);
  loop.Give(format::kThread, threads);
  CHECK(loop.End() == (line == kOwnLine ? Said() : Said{"warning: 40 thread at 100"}));
}

TEST_CASE("Building one model is no leak, and keeping a model of each round is") {
  Loop loop = ANY_LOOP;
  SECTION("one") {
    loop.Keep(200, format::kTensor, kModelLine, kMega);
    CHECK(loop.End().empty());
  }
  SECTION("many") {
    for (int fold = 0; fold < 10; ++fold) {
      for (int layer = 0; layer < 4; ++layer) loop.Take(format::kTensor, kModelLine, 10 * kMega);
      loop.Steps(100);
    }
    CHECK(loop.End() == Said{"warning: 40 tensor at 101"});
  }
}

TEST_CASE("A helper program may grow, and a child with the user's lines may not") {
  Loop loop = ANY_LOOP;
  const uint8_t line = GENERATE(kNoLine, kOwnLine);
  loop.script = &loop.run.Start(11, 10);
  loop.Keep(200, format::kHeap, line, kMega);
  loop.script->Exit();
  const Said said = loop.End();
  CHECK((line == kNoLine ? said.empty() : IsOne(said, "warning", format::kHeap, line)));
}

TEST_CASE("Workers that pile up are one leak, with their pipes") {
  Loop loop = ANY_LOOP;
  const bool workers_end = GENERATE(false, true);
  for (uint32_t pid = 11; pid < 31; ++pid) {
    std::vector<uint64_t> pipes = {loop.Take(format::kFd, kLibraryLine),
                                   loop.Take(format::kFd, kLibraryLine)};
    Script& worker = loop.run.Start(pid, 10);
    loop.main.Write(format::Spawn{loop.main.Call("fork"), loop.main.Line(kLibraryLine), pid});
    loop.Steps(10);
    if (!workers_end) continue;
    worker.Exit();
    loop.Give(format::kFd, pipes);
  }
  CHECK(loop.End() == (workers_end ? Said() : Said{"warning: 20 process at 100, hence fd"}));
}

}  // namespace
}  // namespace gputrace
