#include <cmath>
#include <functional>
#include <random>

#include "interpose/heap/distance.h"
#include "tests/catch.h"
#include "tools/diagnose/heap_climb.h"
#include "trace_format/heap_weight.h"
#include "trace_format/sizes.h"

namespace gputrace {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr Time kEnd = 1000 * kSecond;

// Whether a source climbs steadily that holds `mebibytes(t)` exactly, with t going from 0 to 1.
bool Climbs(const std::function<double(double)>& mebibytes) {
  constexpr int kSteps = 5000;
  HeapSource source = {.allocated = uint64_t{1} << 40};
  for (int step = 0; step <= kSteps; ++step) {
    source.held.Add(kEnd / kSteps * step, std::llround(mebibytes(1.0 * step / kSteps) * kMebibyte));
  }
  const std::array<const HeapSource*, 1> sources = {&source};
  const auto climb = FindClimb(sources, kEnd);
  return climb && climb->steady;
}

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

TEST_CASE("the heap climbs") {
  CHECK(Climbs([](double t) { return 100 * t; }));
  CHECK(Climbs([](double t) { return 2000 + 100 * t; }));                 // On top of a dataset.
  CHECK(Climbs([](double t) { return t < 0.8 ? 0 : 500 * (t - 0.8); }));  // From late on.
  CHECK(Climbs([](double t) { return 100 * std::floor(10 * t); }));       // Once an epoch.
  CHECK(Climbs([](double t) { return t < 0.95 ? 100 * t : 0; }));         // Until main returns.
  CHECK(Climbs([](double t) { return 100 * t + 900 * (std::lround(t * 5000) % 2); }));
}

TEST_CASE("the heap does not climb") {
  CHECK_FALSE(Climbs([](double t) { return 10 * t; }));
  CHECK_FALSE(Climbs([](double t) { return std::min(1000 * t, 500.0); }));
  CHECK_FALSE(Climbs([](double t) { return 500 * -std::expm1(-3 * t); }));  // Random keys.
  CHECK_FALSE(
      Climbs([](double t) { return 500 * std::fmod(2.999 * t, 1); }));    // Cleared each epoch.
  CHECK_FALSE(Climbs([](double t) { return 100 * std::floor(3 * t); }));  // A few steps.
  CHECK_FALSE(Climbs([](double t) { return t + (t < 0.99 ? 0 : 50'000 * (t - 0.99)); }));
}

TEST_CASE("a full cache that wanders does not climb") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::array<double, 500> entries = {};
    size_t next = 0;
    double held = 0;
    CHECK_FALSE(Climbs([&](double) {
      double& entry = entries[next++ % entries.size()];
      held -= entry;
      return held += entry = static_cast<double>(random() % 20);
    }));
  }
}

}  // namespace
}  // namespace gputrace
