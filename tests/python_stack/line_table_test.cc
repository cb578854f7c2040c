// Tables that real interpreters made are compared in walker_scenarios.py.
#include "cpython/line_table.h"

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr uint32_t kPython39 = 0x030912f0;
constexpr uint32_t kPython310 = 0x030a00c1;
constexpr uint32_t kPython311 = 0x030b00c1;
constexpr uint32_t kPython314 = 0x030e00f0;

using Numbers = std::vector<uint32_t>;

Numbers Lines(uint32_t version, const std::vector<uint8_t>& table, uint32_t first_line,
              const Numbers& offsets) {
  Numbers lines;
  const std::string_view bytes(reinterpret_cast<const char*>(table.data()), table.size());
  for (const uint32_t offset : offsets)
    lines.push_back(PythonLine(version, bytes, first_line, offset));
  // A cursor gives the same, wherever it stood before.
  LineCursor cursor;
  for (const uint32_t before : offsets) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      cursor.Seek(version, bytes, first_line, before);
      CHECK(cursor.Seek(version, bytes, first_line, offsets[i]) == lines[i]);
    }
  }
  return lines;
}

TEST_CASE("up to 3.9 a line lasts until the next one starts") {
  CHECK(Lines(kPython39, {0, 1, 6, 2, 4, 0xff}, 10, {0, 4, 6, 8, 10, 500}) ==
        Numbers{11, 11, 13, 13, 12, 12});
  CHECK(Lines(kPython39, {255, 0, 45, 127, 0, 73}, 1, {298, 300}) == Numbers{1, 201});
  CHECK(Lines(kPython39, {}, 7, {0}) == Numbers{7});
}

TEST_CASE("3.10 has ranges, some empty and some without a line") {
  CHECK(Lines(kPython310, {4, 1, 2, 0x80, 0, 127, 2, 3, 2, 0xfe}, 10, {0, 2, 4, 6, 8, 10}) ==
        Numbers{11, 11, 0, 141, 139, 0});
}

TEST_CASE("since 3.11 each form of entry moves the line its own way") {
  const std::vector<uint8_t> table = {
      0x81, 0x12,                       // Two units on the same line.
      0xe0, 4,    9,                    // Two lines on.
      0xf8,                             // No line.
      0xe8, 0x48, 0x03,                 // 100 lines on, without columns.
      0xf7, 0x07, 0x00, 0x41, 0x02, 5,  // Eight units, three lines back.
  };
  CHECK(Lines(GENERATE(kPython311, kPython314), table, 10, {0, 2, 4, 6, 8, 10, 24, 26}) ==
        Numbers{10, 10, 12, 0, 112, 109, 109, 0});
}

TEST_CASE("a line out of range is no line") {
  CHECK(Lines(kPython39, {0, 0xf0}, 3, {0}) == Numbers{0});
  CHECK(Lines(kPython311, {0xe8, 0x03}, 0, {0}) == Numbers{0});
  CHECK(Lines(kPython311, {0xd8, 0, 0}, std::numeric_limits<int32_t>::max(), {0}) == Numbers{0});
}

TEST_CASE("a table that was cut short keeps its whole entries") {
  CHECK(Lines(kPython39, {0, 1, 2}, 5, {4}) == Numbers{6});
  CHECK(Lines(kPython310, {2, 1, 2}, 5, {0, 2}) == Numbers{6, 0});
  CHECK(Lines(kPython311, {0xd8, 0, 0, 0xe8}, 5, {0, 4}) == Numbers{6, 0});
}

TEST_CASE("random bytes give a line in range") {
  const uint32_t version = GENERATE(0u, kPython39, kPython310, kPython311, ~0u);
  std::mt19937 random(1);
  const auto next = [&] { return static_cast<uint32_t>(random()); };
  for (int round = 0; round < 5000; ++round) {
    std::vector<uint8_t> table(next() % 64);
    // Every other table is rich in varints that never end.
    for (uint8_t& byte : table) byte = next() | (round % 2 == 0 ? 0 : 0x40);
    for (const uint32_t line : Lines(version, table, next(), {0, next() % 256, ~0u})) {
      REQUIRE(line <= uint32_t{std::numeric_limits<int32_t>::max()});
    }
  }
}

}  // namespace
}  // namespace gputrace
