// A history, compared with a list of every moment.
#include "tools/ledger/history.h"

#include <array>
#include <random>
#include <span>

#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr size_t kStrands = 4;

struct Moment {
  uint64_t total() const { return bytes[0] + bytes[1] + bytes[2] + bytes[3]; }

  Time time = 0;
  std::array<uint64_t, kStrands> bytes = {};
};

History WithStrands() {
  History history;
  for (StackId stack = 1; stack < kStrands; ++stack) history.Add(stack, "block");
  return history;
}

// Bursts and pauses of every length.
std::vector<Moment> RandomMoments(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Moment> moments;
  Moment moment;
  for (int i = 0; i < 2000; ++i) {
    moment.time += static_cast<Time>(random() % (uint64_t{1} << random() % (10 + i / 70)));
    uint64_t& bytes = moment.bytes[random() % kStrands];
    bytes = bytes != 0 && random() % 3 == 0 ? 0 : 1 + random() % 1'000'000'000;
    moments.push_back(moment);
  }
  return moments;
}

void Play(History& history, Moment before, std::span<const Moment> moments) {
  for (const Moment& moment : moments) {
    for (History::StrandId id = 0; id < kStrands; ++id) {
      const uint64_t change = moment.bytes[id] - before.bytes[id];
      if (change != 0) history.Change(id, moment.time, 0, change, true);
    }
    before = moment;
  }
}

Moment At(const History::Chart& course, uint32_t cell) {
  Moment moment;
  for (const History::Strand& strand : course.strands)
    moment.bytes[strand.id] = strand.track.At(cell).bytes;
  return moment;
}

void CheckCells(const History::Chart& course, const std::vector<Moment>& moments) {
  REQUIRE(course.last_cell >= History::kCells / 2);
  REQUIRE(course.last_cell <= History::kCells);
  Moment held;
  auto next = moments.begin();
  for (uint32_t cell = 0; cell <= course.last_cell; ++cell) {
    Moment highest = held;
    for (; next != moments.end() && next->time < course.start + (cell + 1) * course.width; ++next) {
      held = *next;
      if (held.total() > highest.total()) highest = held;
    }
    CAPTURE(cell);
    REQUIRE(course.total.At(cell).bytes == highest.total());
    REQUIRE(At(course, cell).bytes == highest.bytes);
  }
  CHECK(next == moments.end());
}

TEST_CASE("Each cell of a history is the highest moment in it") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    const std::vector<Moment> moments = RandomMoments(seed);
    History history = WithStrands();
    Play(history, {}, moments);
    history.Close();
    CheckCells(history.chart(), moments);
  }
}

TEST_CASE("A history goes on from a checkpoint as if there had been none") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    const std::vector<Moment> moments = RandomMoments(seed);
    const std::span<const Moment> early = std::span(moments).first(100 + seed * 90);
    History first = WithStrands();
    Play(first, {}, early);
    const History::Chart saved = first.SoFar();

    // A checkpoint has what each strand holds, and then the past.
    History second = WithStrands();
    Play(second, {}, early.last(1));
    second.Restore(saved);
    Play(second, early.back(), std::span(moments).subspan(early.size()));
    second.Close();
    CheckCells(second.chart(), moments);
  }
}

TEST_CASE("A history of many stacks keeps the largest, and its total") {
  constexpr uint64_t kStacks = 3000;
  History history;
  for (StackId stack = 1; stack <= kStacks; ++stack)
    history.Change(history.Add(stack, "block"), stack * kSecond, 1, stack == 77 ? 1 << 30 : 1 << 20,
                   true);
  history.Close();
  const History::Chart& course = history.chart();
  CHECK(course.total.At(course.last_cell).count == kStacks);
  REQUIRE(!course.strands.empty());
  CHECK(course.strands.size() <= 128);
  CHECK(course.strands[0].stack == 77);
}

}  // namespace
}  // namespace gputrace
