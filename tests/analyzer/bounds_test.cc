// A few bytes of a pack that stand for very many are refused.
#include <string>

#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tests/fuzz/inputs.h"
#include "tools/pack/pack_writer.h"
#include "tools/read/checkpoint.h"
#include "tools/read/pack_layout.h"
#include "tools/symbolize/saved_names.h"

namespace gputrace {
namespace {

using pack::Kind;

// A sound pack of one process, with a chunk that is repeated before its end.
Trace OpenPackWith(pack::ChunkHeader header, const std::string& payload, int times = 1) {
  ScriptedRun run;
  run.Start(10).Open(3, 1);
  const auto path = fuzz::EmptyFolder() / "run.gtpack";
  REQUIRE(pack::WritePack(run.Open(), "run", File(path, O_RDWR | O_CREAT), path, {}).ok());
  std::string input = fuzz::InputOfPack(path);
  const std::string end = input.substr(input.rfind(BytesOf(pack::kChunkMagic)));
  input.resize(input.size() - end.size());
  header.check = header.sum = 0;
  for (int time = 0; time < times; ++time) input.append(BytesOf(header)).append(payload);
  fuzz::WritePack(input + end, path);
  const Trace trace = OpenTrace({path}).value();
  REQUIRE(Replay(trace).processes.at(0).accounts.at("fd").live.count == 1);
  return trace;
}

bool IsDamaged(const Trace& trace) {
  return !trace.gaps.empty() && trace.gaps[0].find("is damaged") != std::string::npos;
}

TEST_CASE("A chunk may be as large as the limit, and no larger") {
  CHECK(!IsDamaged(OpenPackWith({.kind = Kind{99}}, std::string(pack::kMaxPayloadSize, 'x'))));
  CHECK(IsDamaged(OpenPackWith({.kind = Kind{99}}, std::string(pack::kMaxPayloadSize + 1, 'x'))));
  const pack::ChunkHeader data = {
      .kind = Kind::kData, .size = pack::kMaxDataSize + 1, .offset = 1 << 20};
  CHECK(IsDamaged(OpenPackWith(data, "")));
}

TEST_CASE("A pack's gaps have a limit in all") {
  std::string payload;
  pack::PutText(payload, std::string(8 << 20, 'x'));
  CHECK(!IsDamaged(OpenPackWith({.kind = Kind::kGap}, payload, 2)));
  CHECK(IsDamaged(OpenPackWith({.kind = Kind::kGap}, payload, 9)));
}

TEST_CASE("Empty frames count against that limit too") {
  const uint64_t frames = GENERATE(1000, 1'000'000);
  std::string payload(5, '\0');  // A library with no names, and an address in it.
  pack::PutNumber(payload, frames);
  const Trace trace = OpenPackWith({.kind = Kind::kLibrary}, payload.append(3 * frames, '\0'));
  const size_t kept = trace.saved_names->libraries.at({}).symbols.at(0).size();
  CHECK(IsDamaged(trace) == (frames > 1000));
  CHECK((frames > 1000 ? kept < frames : kept == frames));
}

TEST_CASE("Each line of a file with a long name counts with that name") {
  std::string payload;
  pack::PutText(payload, std::string(1 << 20, 'x'));
  for (uint64_t line = 0; line < 1000; ++line) {
    pack::PutNumber(payload, line);
    pack::PutText(payload, "");
  }
  const Trace trace = OpenPackWith({.kind = Kind::kLines}, payload);
  CHECK(IsDamaged(trace));
  CHECK(trace.saved_names->lines.size() < 64);
}

TEST_CASE("A checkpoint without an end is read only up to the limit") {
  struct Endless : StoredBytes {
    std::string Read(uint64_t offset, size_t size) const override {
      reached = offset + size;
      return std::string(size, 'x');
    }
    uint64_t SkipHole(uint64_t offset) const override { return offset; }
    mutable uint64_t reached = 0;
  };
  const auto bytes = std::make_shared<Endless>();
  Trace trace = {.files = {{.header = {.writer = format::Writer::kCheckpoint}, .stored = bytes}}};
  CHECK(!Unfold(trace).sound);
  CHECK(bytes->reached == kLargestCheckpoint);
}

}  // namespace
}  // namespace gputrace
