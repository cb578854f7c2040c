#include <random>

#include "tests/catch.h"
#include "tests/inspect/heap_image.h"

namespace gputrace::inspect {
namespace {

TEST_CASE("A damaged heap gives a possible answer, or none") {
  const HeapImage image;
  const std::vector<Kept> whole = image.LookAt({});
  REQUIRE(whole.size() == 1);
  CHECK(whole[0].keeper.path == "kept");
  CHECK(whole[0].claims.size() == image.claims().size());

  std::mt19937 random(1);
  int answered = 0;
  for (int round = 0; round < 60; ++round) {
    std::vector<uint8_t> damage(size_t{256} << round % 10);
    for (uint8_t& byte : damage) byte = random();
    answered += image.LookAt(damage).empty() ? 0 : 1;
  }
  // The damage must be neither so heavy that nothing is read, nor so light that all is.
  CHECK(answered > 0);
  CHECK(answered < 60);
}

}  // namespace
}  // namespace gputrace::inspect
