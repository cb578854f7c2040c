#include <array>
#include <cmath>

#include "interpose/heap/distance.h"
#include "tests/catch.h"
#include "trace_format/heap_weight.h"
#include "trace_format/sizes.h"

namespace gputrace {
namespace {

TEST_CASE("sizes are read as users write them") {
  using format::ParseSize;
  CHECK(ParseSize("4096") == 4096);
  CHECK(ParseSize("512K") == 512 << 10);
  CHECK(ParseSize("64mb") == 64 << 20);
  CHECK(ParseSize("1.5 GiB") == uint64_t{3} << 29);
  CHECK(ParseSize("18446744073709551615") == UINT64_MAX);
  for (const char* bad :
       {"", "K", "-1", "1.5", "1.K", "1KK", "1e3", "1i", "18446744073709551616", "16777216T"}) {
    CHECK(ParseSize(bad) == std::nullopt);
  }
}

TEST_CASE("a sample's weight is its size over its chance") {
  for (const uint64_t interval : {2, 4096, 256 << 10, 1 << 30}) {
    for (uint64_t size = 1; size < 100 * interval; size += size / 3 + 1) {
      const auto bytes = static_cast<double>(size);
      const double exact = bytes / -std::expm1(-bytes / static_cast<double>(interval));
      const auto weight = static_cast<double>(format::HeapWeight(size, interval));
      CHECK(std::abs(weight - exact) <= 1 + exact * 1e-5);
    }
  }
  CHECK(format::HeapWeight(24, 1) == 24);
}

TEST_CASE("sampling is unbiased for each size of a pattern that repeats with the interval") {
  constexpr uint64_t kInterval = 4096;
  constexpr int kRounds = 400'000;
  constexpr std::array<uint64_t, 3> kSizes = {96, 1000, 3000};
  std::array<double, 3> estimates = {};
  uint64_t state = 1;
  uint64_t distance = interpose::DrawDistance(state, kInterval);
  for (size_t i = 0; i < kRounds * kSizes.size(); ++i) {
    const uint64_t size = kSizes[i % 3];
    if (size < distance) {
      distance -= size;
      continue;
    }
    estimates[i % 3] += static_cast<double>(format::HeapWeight(size, kInterval));
    distance = interpose::DrawDistance(state, kInterval);
  }
  for (size_t i = 0; i < kSizes.size(); ++i) {
    const auto truth = static_cast<double>(kSizes[i] * kRounds);
    CHECK(std::abs(estimates[i] - truth) < 3 * std::sqrt(truth * kInterval));
  }
}

}  // namespace
}  // namespace gputrace
