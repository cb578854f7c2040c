#include "interpose/stack/eh_frame.h"

#include <random>
#include <vector>

#include "tests/catch.h"

namespace gputrace::interpose {
namespace {

using Bytes = std::vector<uint8_t>;
using Cfa = FrameRule::Cfa;
using Fp = FrameRule::Fp;

constexpr size_t kFunction = 0x100;  // From the start of the image.
constexpr uint8_t kFunctionSize = 0x40;
constexpr FrameRule kStop;

// The tables of a module with one function.
Bytes ImageWith(const Bytes& instructions) {
  const auto fde_size = static_cast<uint8_t>(13 + instructions.size());
  // clang-format off
  Bytes image = {
      1, 0x1b, 0x03, 0x3b,  16, 0, 0, 0,  1, 0, 0, 0,  // Header: encodings, .eh_frame, count,
      0, 1, 0, 0,  42, 0, 0, 0,                        // and the function with its FDE.
      18, 0, 0, 0,  0, 0, 0, 0,  1,  'z', 'R', 0,      // CIE: length, id, version, augmentation,
      1, 0x78, 16,  1, 0x1b,                           // alignments, column, pointer encoding,
      0x0c, 7, 8,  0x90, 1,                            // CFA = rsp + 8, return address below it.
      fde_size, 0, 0, 0,  26, 0, 0, 0,                 // FDE: length, distance to the CIE,
      kFunction - 50, 0, 0, 0,  kFunctionSize, 0, 0, 0,  0};
  // clang-format on
  for (const uint8_t byte : instructions) image.push_back(byte);
  return image;
}

FrameRule RuleAt(const Bytes& image, ptrdiff_t offset) {
  return FindFrameRule({image}, reinterpret_cast<uintptr_t>(image.data()) + kFunction + offset);
}

// push rbp at 0, mov rbp at 1, an early return at 9, and more of the body from 10.
const Bytes kTwoExits = {0x41, 0x0e, 16,   0x86, 2, 0x43, 0x0d, 6,
                         0x45, 0x0a, 0x0c, 7,    8, 0xc6, 0x41, 0x0b};

TEST_CASE("each instruction of a function has its own rule") {
  const Bytes image = ImageWith(kTwoExits);
  const FrameRule entry = {Cfa::kSp, Fp::kUnchanged, 0, 8, -8};
  const FrameRule body = {Cfa::kFp, Fp::kSavedAtCfa, -16, 16, -8};
  CHECK(RuleAt(image, -1) == kStop);
  CHECK(RuleAt(image, 0) == entry);
  CHECK(RuleAt(image, 1) == FrameRule{Cfa::kSp, Fp::kSavedAtCfa, -16, 16, -8});
  CHECK(RuleAt(image, 8) == body);
  CHECK(RuleAt(image, 9) == entry);
  CHECK(RuleAt(image, 10) == body);
  CHECK(RuleAt(image, kFunctionSize - 1) == body);
  CHECK(RuleAt(image, kFunctionSize) == kStop);
}

TEST_CASE("a realigned stack is found through the frame pointer") {
  const Bytes image = ImageWith({0x10, 6, 2, 0x76, 0, 0x0f, 3, 0x76, 0x78, 0x06});
  CHECK(RuleAt(image, 0) == FrameRule{Cfa::kSavedAtFp, Fp::kSavedAtFp, 0, -8, -8});
}

TEST_CASE("a PLT entry's frame grows after its push") {
  const Bytes image =
      ImageWith({0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22});
  REQUIRE(reinterpret_cast<uintptr_t>(image.data()) % 16 == 0);
  CHECK(RuleAt(image, 10) == FrameRule{Cfa::kSp, Fp::kUnchanged, 0, 8, -8});
  CHECK(RuleAt(image, 11) == FrameRule{Cfa::kSp, Fp::kUnchanged, 0, 16, -8});
}

TEST_CASE("a frame pointer kept in another register does not end the walk yet") {
  CHECK(RuleAt(ImageWith({0x09, 6, 9}), 0) == FrameRule{Cfa::kSp, Fp::kLost, 0, 8, -8});
}

TEST_CASE("what a rule cannot express stops the walk") {
  const Bytes instructions = GENERATE(Bytes{0x07, 16},          // Outermost: no return address.
                                      Bytes{0x0d, 3},           // CFA based on rbx.
                                      Bytes{0x87, 2},           // rsp saved in memory.
                                      Bytes{0x0f, 2, 0x96, 0},  // An unknown expression.
                                      Bytes{0x0e, 0x80, 0x80, 0x80, 0x80, 0x10},  // 4 GiB frame.
                                      Bytes{0x0b},        // Nothing to restore.
                                      Bytes(20, 0x0a),    // Too much to remember.
                                      Bytes{0x0e, 0x80},  // A torn operand.
                                      Bytes{0x3f});       // An unknown instruction.
  CHECK(RuleAt(ImageWith(instructions), 0) == kStop);
}

TEST_CASE("truncated or unreadable tables stop the walk") {
  const Bytes image = ImageWith(kTwoExits);
  for (auto end = image.begin(); end != image.end(); ++end) {
    CHECK(RuleAt(Bytes(image.begin(), end), 0) == kStop);
  }
  const UnwindTables tables = {.image = image, .readable = [](uintptr_t, size_t) { return false; }};
  CHECK(FindFrameRule(tables, reinterpret_cast<uintptr_t>(image.data()) + kFunction) == kStop);
}

// Under ASan this also shows that no read leaves the image.
TEST_CASE("garbage gives a rule or a stop") {
  std::mt19937 random(1);
  int rules = 0;
  int stops = 0;
  for (int round = 0; round < 200'000; ++round) {
    Bytes instructions = kTwoExits;
    if (round % 2 == 0) {
      for (uint8_t& byte : instructions) byte = random() % (random() % 2 == 0 ? 0x18 : 0x100);
    }
    Bytes image = ImageWith(instructions);
    for (unsigned edits = random() % 4; edits > 0; --edits) {
      image[random() % image.size()] = random();
    }
    image.shrink_to_fit();
    ++(RuleAt(image, random() % kFunctionSize) == kStop ? stops : rules);
  }
  CHECK(rules > 10'000);
  CHECK(stops > 10'000);
}

}  // namespace
}  // namespace gputrace::interpose
