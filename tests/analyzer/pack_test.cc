#include <random>

#include "tests/catch.h"
#include "tools/read/pack_columns.h"
#include "tools/read/pack_layout.h"

namespace gputrace::pack {
namespace {

std::string Noise(std::mt19937_64& random, size_t most) {
  std::string bytes(random() % (most + 1), '\0');
  // Small numbers, so that lengths often fit, and 0x80, which pads a varint.
  for (char& byte : bytes) byte = static_cast<char>(random() % 4 == 0 ? 0x80 : random() % 9);
  return bytes;
}

Piece RandomSegment(std::mt19937_64& random) {
  std::string records;
  for (uint64_t count = random() % 20; count > 0; --count) {
    std::string body;
    PutNumber(body, random() >> (random() % 64));
    records += static_cast<char>(random());
    PutText(records, body + Noise(random, random() % 8 == 0 ? 300 : 6));
  }
  if (random() % 2 == 0) records += Noise(random, 40);
  const format::SegmentHeader header = {
      .committed = static_cast<uint32_t>(records.size() + random() % 9 - 4)};
  const std::string start(reinterpret_cast<const char*>(&header), sizeof header);
  return {0, start + records + Noise(random, 9), header};
}

TEST_CASE("Columns give back any bytes, and survive any change to themselves") {
  std::mt19937_64 random(GENERATE(1, 2, 3));
  for (int round = 0; round < 300; ++round) {
    Columns columns;
    std::string bytes;
    for (int pieces = 0; pieces < 3; ++pieces) {
      const Piece piece = random() % 4 == 0 ? Piece{0, Noise(random, 99)} : RandomSegment(random);
      columns.Add(piece);
      bytes += piece.bytes;
    }
    REQUIRE(columns.size() == bytes.size());
    std::string payload;
    for (const std::string& part : columns.Take()) payload += part;
    REQUIRE(JoinColumns(payload, bytes.size()) == bytes);
    REQUIRE(!JoinColumns(payload, bytes.size() + 1));
    REQUIRE(!JoinColumns(payload.substr(0, random() % payload.size()), bytes.size()));
    payload[random() % payload.size()] = static_cast<char>(random());
    REQUIRE(JoinColumns(payload, bytes.size()).value_or(bytes).size() == bytes.size());
  }
}

}  // namespace
}  // namespace gputrace::pack
