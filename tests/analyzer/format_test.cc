// Coding, and reading files in order and past damage.
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "tests/analyzer/random_record.h"
#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tools/read/merge.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using std::string_literals::operator""s;
using Lines = std::vector<std::string>;
using Numbers = std::vector<uint64_t>;

std::string Show(uint64_t number) { return std::to_string(number); }
std::string Show(format::Key key) { return Show(key.value); }
std::string Show(std::string_view text) { return "'" + std::string(text) + "'"; }
std::string Show(format::Name name) { return Show(name.text); }
std::string Show(format::Blob blob) { return Show(blob.bytes); }

template <typename Record>
std::string Show(uint64_t time, const Record& record) {
  std::string text = Show(time) + " " + std::string(Record::kName);
  Record::Fields(record, [&]<typename Field>(const char*, const Field& field) {
    if constexpr (std::is_enum_v<Field>) {
      text += " " + Show(static_cast<uint64_t>(field));
    } else {
      text += " " + Show(field);
    }
  });
  return text;
}

struct Encoded {
  Encoded() { state.Restart(0); }

  void Add(uint64_t time, const auto& record) {
    // Of the exact size, so that the sanitizers check MaxEncodedSize.
    std::vector<char> room(format::MaxEncodedSize(record));
    bytes.append(room.data(), format::Encode(record, time, state, room.data()));
    lines.push_back(Show(time, record));
  }

  std::unique_ptr<format::IndexedEvents> events = std::make_unique<format::IndexedEvents>();
  format::CodingState state = {.events = events.get()};
  std::string bytes;
  Lines lines;
};

Lines Decode(std::string_view bytes) {
  Lines lines;
  for (format::Decoder decoder(bytes, 0); decoder.Next();) {
    decoder.Visit([&](const auto& record) { lines.push_back(Show(decoder.time(), record)); });
  }
  return lines;
}

// The numbers of a trace's Fork records, which serve as markers here, and what was lost.
struct Markers {
  explicit Markers(const Trace& trace) { Merge(trace.files, *this).Run(); }

  void Begin(size_t /*file*/) {}
  void Handle(const RecordPlace& /*at*/, const auto& /*record*/) {}
  void Handle(const RecordPlace& /*at*/, const format::Fork& fork) { seen.push_back(fork.number); }
  void End(size_t /*file*/, const Damage& damage) {
    damaged += damage.damaged_bytes;
    torn += damage.torn_bytes;
  }

  Numbers seen;
  uint64_t damaged = 0;
  uint64_t torn = 0;
};

constexpr uint64_t kSegments = 4;
constexpr uint64_t kMarkersInSegment = 6;

// Each segment takes 64 bytes, of which its header and records use 56.
std::filesystem::path WriteMarkers(ScriptedRun& run) {
  TraceWriter writer(run.folder(), {.pid = 10});
  for (uint64_t marker = 1; marker <= kSegments * kMarkersInSegment; ++marker) {
    writer.Write(marker, format::Fork{marker});
    if (marker % kMarkersInSegment == 0) writer.Flush();
  }
  return run.Open().files[0].path;
}

TEST_CASE("Random records of every type come back as they were written") {
  RandomRecords random(GENERATE(1, 2, 3));
  Encoded segment;
  uint64_t time = 0;
  for (int i = 0; i < 3000; ++i) {
    random.MakeAny([&](const auto& record) { segment.Add(time += random.Below(1000), record); });
  }
  CHECK(Decode(segment.bytes) == segment.lines);
}

TEST_CASE("Keys come back whatever their distance from the last") {
  const Numbers keys = {0,          3,          format::kSmallKeys - 1, format::kSmallKeys,
                        1ULL << 47, 1ULL << 62, (1ULL << 63) + 1,       1ULL << 63,
                        UINT64_MAX};
  Encoded segment;
  for (const uint64_t first : keys) {
    for (const uint64_t second : keys) {
      for (const uint64_t key : {first, second}) segment.Add(0, format::Release{1, {key}});
    }
  }
  CHECK(Decode(segment.bytes) == segment.lines);
}

TEST_CASE("Long texts come back whole, and names up to their limit") {
  const std::string text(20'000, 'x');
  Encoded segment;
  segment.Add(0, format::Process{.arguments = text});
  segment.Add(0, format::Bind{1, {text}});
  segment.lines[1] = Show(0, format::Bind{1, {text.substr(0, format::kMaxNameSize)}});
  CHECK(Decode(segment.bytes) == segment.lines);
}

TEST_CASE("The specification's example is what the encoder writes") {
  Encoded segment;
  segment.Add(200, format::Acquire{1, 2, {3}, 1, 0, {"/tmp/a"}});
  segment.Add(205, format::Acquire{1, 2, {4}, 1, 0, {"/tmp/b"}});
  segment.Add(210, format::Release{2, {3}});
  segment.Add(215, format::Release{2, {4}});
  segment.Add(220, format::Release{2, {3}});
  segment.Add(225, format::Release{2, {4}});
  segment.Add(226, format::Release{2, {3}});
  CHECK(segment.bytes ==
        "\x07\x0f\xc8\x01\x01\x02\x0c\x01\x00\x01\x06/tmp/a"
        "\xff\x05\x00\x10\x06\x01"
        "b"
        "\x08\x03\x05\x02\x0c"
        "\xc1\x05\x10"
        "\xc1\x05\x0c"
        "\xbe\x05"
        "\xbf"s);
}

// A repeat drops any field that format::Shape lacks, so a new one belongs there and in this test.
static_assert(sizeof(format::Acquire) == 9 * sizeof(uint64_t) + sizeof(format::Name));
static_assert(sizeof(format::Release) == 4 * sizeof(uint64_t));

TEST_CASE("Repeats come back as they were, also past the last shape and in a later segment") {
  RandomRecords random(GENERATE(1, 2, 3));
  const uint64_t sites = GENERATE(3, 30, format::Shapes::kMost);
  const std::array<std::string_view, 4> names = {"", "", "/data/a", "/data/bb"};
  Encoded segment;
  for (int round = 0; round < 3; ++round) {
    for (uint64_t time = 0; time < 3000; ++time) {
      const format::Key key = {random.Below(2) == 0 ? random.Number() : random.Below(4) << 19};
      if (random.Below(3) == 0)
        segment.Add(time, format::Release{random.Below(3), key, random.Below(2)});
      segment.Add(time, format::Acquire{.call = 1,
                                        .stack = random.Below(sites),
                                        .key = key,
                                        .traits = random.Below(2),
                                        .name = {names[random.Below(names.size())]},
                                        .source = random.Below(20) / 19,
                                        .inode = random.Below(20) / 19,
                                        .further = random.Below(20) / 19});
    }
    CHECK(Decode(std::exchange(segment.bytes, {})) == std::exchange(segment.lines, {}));
    segment.state.Restart(0);
  }
}

TEST_CASE("A site that gets its block again takes at most four bytes") {
  Encoded segment;
  const auto step = [&] {
    for (uint64_t site = 1; site < format::Shapes::kMost; ++site)
      segment.Add(0,
                  format::Acquire{.call = 1, .stack = site, .key = {site << 40}, .size = 1 << 20});
  };
  step();
  const size_t first = segment.bytes.size();
  step();
  CHECK(segment.bytes.size() - first < 4 * (format::Shapes::kMost - 1));
}

// Four layers with two stacks, whose blocks are used again within the step.
void AddStep(Encoded& segment, uint64_t& time, uint64_t stray_layer = UINT64_MAX) {
  for (uint64_t layer = 0; layer < 4; ++layer) {
    const format::Key passing = {1ULL << 40};
    if (layer == stray_layer) segment.Add(++time, format::Release{2, {1ULL << 30}});
    segment.Add(++time, format::Acquire{.call = 1, .stack = 1, .key = passing, .size = 512});
    segment.Add(++time, format::Acquire{.call = 1, .stack = 2, .key = {(layer + 2) << 40}});
    segment.Add(++time, format::Release{2, passing});
  }
  for (uint64_t layer = 4; layer-- > 0;)
    segment.Add(++time, format::Release{2, {(layer + 2) << 40}});
}

TEST_CASE("A steady loop takes a byte an event, and a stray record costs only a few more") {
  constexpr size_t kEvents = 16;
  Encoded segment;
  uint64_t time = 0;
  const auto bytes_of_steps = [&](int steps, uint64_t stray_layer = UINT64_MAX) {
    const size_t before = segment.bytes.size();
    for (int step = 0; step < steps; ++step) AddStep(segment, time, stray_layer);
    return segment.bytes.size() - before;
  };
  bytes_of_steps(3);
  // Past the most that are remembered, and past what 16 bits count.
  CHECK(bytes_of_steps(5000) == 5000 * kEvents);
  CHECK(bytes_of_steps(1, 2) + bytes_of_steps(10) < 11 * kEvents + 16);
  CHECK(Decode(segment.bytes) == segment.lines);
}

TEST_CASE("A loop comes back as it was, whether or not its step is too long to echo") {
  const uint64_t step =
      GENERATE(format::Events::kMost - 1, format::Events::kMost, format::Events::kMost + 1);
  const uint64_t high = GENERATE(0ULL, 1ULL << 55, 1ULL << 56);
  Encoded segment;
  for (uint64_t i = 0; i < 3 * step; ++i)
    segment.Add(i, format::Release{1, {high + (i % step << 9)}});
  CHECK(Decode(segment.bytes) == segment.lines);
}

TEST_CASE("A time before the previous record's is stored as equal to it") {
  Encoded segment;
  segment.Add(9, format::Teardown{});
  segment.Add(4, format::Teardown{});
  CHECK(Decode(segment.bytes) == Lines{"9 teardown", "9 teardown"});
}

TEST_CASE("Unknown types and extra fields are skipped, and their time still counts") {
  CHECK(Decode("\xbc\x03\x05\xff\xff"
               "\x14\x04\x02\x07\x63\x63"
               "\x14\x02\x01\x08"s) == Lines{"7 fork 7", "8 fork 8"});
}

TEST_CASE("Decoding stops at a malformed record") {
  const std::string bad =
      GENERATE("\x00\x01\x00"s,               // No type.
               "\x14\x7f\x00"s,               // Longer than the segment.
               "\xc0\x00\x0c"s,               // A repeat of no shape.
               "\xbf"s,                       // An echo of no event.
               "\xbd\x00\x00"s,               // An echo of itself.
               "\xff\x00\x00\x0c\x01\x7f"s,   // A repeat whose name is cut short.
               "\x14\x00"s,                   // No time.
               "\x14\x02\x00\x80"s,           // An unfinished number.
               "\x10\x03\x00\x05x"s,          // An unfinished text.
               "\x0f\x04\x00\x01\x09\x00"s);  // Shares what no name had.
  const std::string good = "\x14\x02\x01\x08";
  CHECK(Decode(good + bad + good) == Lines{"1 fork 8"});
}

TEST_CASE("Files and overlapping segments merge by time, and ties go to the older segment") {
  ScriptedRun run;
  TraceWriter first(run.folder(), {.pid = 10, .start_time = 1});
  TraceWriter second(run.folder(), {.pid = 11, .start_time = 2});
  const auto segment = [](TraceWriter& writer, const std::map<uint64_t, uint64_t>& markers) {
    for (const auto& [time, marker] : markers) writer.Write(time, format::Fork{marker});
    writer.Flush();
  };
  segment(first, {{10, 1}, {50, 5}, {70, 9}});
  segment(first, {{40, 4}, {50, 8}});
  segment(second, {{20, 2}, {50, 6}});
  segment(second, {{30, 3}, {50, 7}});
  CHECK(Markers(run.Open()).seen == Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9});
}

TEST_CASE("A file cut anywhere gives every whole record, and says if it lost any") {
  ScriptedRun run;
  const auto path = WriteMarkers(run);
  const Numbers all = Markers(run.Open()).seen;
  REQUIRE(all.size() == kSegments * kMarkersInSegment);
  for (uint64_t size = file_size(path); size >= sizeof(format::FileHeader); --size) {
    CAPTURE(size);
    resize_file(path, size);
    const uint64_t body = size - sizeof(format::FileHeader);
    const uint64_t partial = std::max<uint64_t>(body % 64, 32) - 32;
    Numbers whole = all;
    whole.resize(body / 64 * kMarkersInSegment + std::min(partial / 4, kMarkersInSegment));
    const Markers read(run.Open());
    CHECK(read.seen == whole);
    CHECK((read.torn != 0) == (whole != all));
    CHECK(read.damaged == 0);
  }
}

TEST_CASE("A flipped bit costs its segment and no other, and is never missed") {
  ScriptedRun run;
  const auto path = WriteMarkers(run);
  const File file(path, O_RDWR);
  const std::string sound = file.Read(0, file_size(path));
  const Numbers all = Markers(run.Open()).seen;
  for (size_t at = sizeof(format::FileHeader); at < sound.size(); ++at) {
    CAPTURE(at);
    std::string bytes = sound;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 8));
    REQUIRE(file.Write(0, bytes));
    const bool in_use = at % 64 < 56;
    Numbers kept = all;
    std::erase_if(kept, [&](uint64_t marker) {
      return in_use && (marker - 1) / kMarkersInSegment == (at - sizeof(format::FileHeader)) / 64;
    });
    const Markers read(run.Open());
    CHECK(read.seen == kept);
    CHECK((read.damaged + read.torn != 0) == in_use);
  }
}

TEST_CASE("Runs are named by the date in UTC, leap days included") {
  format::FileName name;
  format::AppendRunName(name, {.pid = 7, .wall_time = 1709251199ULL * kSecond, .host = {'n', '/'}});
  CHECK(name.view() == "20240229-235959-n_-7");
}

}  // namespace
}  // namespace gputrace
