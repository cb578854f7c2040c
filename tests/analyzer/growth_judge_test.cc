// The shapes that are growth, and those that only look like it, at any speed of the machine.
#include <cmath>
#include <functional>
#include <random>

#include "tests/catch.h"
#include "tools/diagnose/growth/judge.h"
#include "tools/ledger/course.h"

namespace gputrace {
namespace {

using Curve = std::function<double(double)>;
using Shape = Growth::Shape;

constexpr int kCurveSteps = 3000;
constexpr double kUnit = 1 << 20;
constexpr uint64_t kLeastUnits = 16 << 20;

// A loop holds `units(t)` at step t of 0 to 1, which it reaches at `clock(t)` of its `length`.
Growth JudgeCurve(const Curve& units, Time length, const Curve& clock = std::identity(),
                  bool with_turnover = true) {
  Series held;
  Series turnover;
  for (int step = 0; step <= kCurveSteps; ++step) {
    const double t = 1.0 * step / kCurveSteps;
    const auto time = static_cast<Time>(clock(t) * static_cast<double>(length));
    held.Add(time, std::llround(units(t) * kUnit));
    turnover.Add(time, with_turnover ? step : 0);
  }
  return JudgeGrowth(held.floors(), {0, length, 0, &turnover}, kLeastUnits);
}

#define ANY_LENGTH GENERATE(as<Time>(), kSecond, 10 * kSecond, 100 * kSecond, 1'000'000 * kSecond)

TEST_CASE("Growth is found, whatever came before it or rides on it") {
  const Time length = ANY_LENGTH;
  const auto lasts = [&](const Curve& units) { return JudgeCurve(units, length).lasting(); };
  CHECK(lasts([](double t) { return 100 * t; }));
  CHECK(lasts([](double t) { return 2000 + 100 * t; }));                 // On top of a dataset.
  CHECK(lasts([](double t) { return t < 0.8 ? 0 : 500 * (t - 0.8); }));  // From late on.
  CHECK(lasts([](double t) { return 100 * std::floor(10 * t); }));       // Once an epoch.
  CHECK(lasts([](double t) { return 100 * std::floor(6 * t); }));
  CHECK(lasts([](double t) { return t < 0.95 ? 100 * t : 0; }));  // Until main returns.
  CHECK(lasts([](double t) { return 100 * t + 900 * (std::lround(t * kCurveSteps) % 2); }));
  CHECK(lasts([](double t) { return t > 0.02 && t < 0.04 ? 4000 : 240 * t; }));
  CHECK(lasts([](double t) { return t < 1 ? 100 * t : 9000; }));  // Killed in mid-step.
  CHECK(lasts([](double t) { return 500 * t * t; }));
  CHECK(lasts([](double t) { return 500 * std::sqrt(t); }));  // Each step takes longer.
}

TEST_CASE("A leak is measured without the loading before it") {
  const Time length = ANY_LENGTH;
  const Growth growth =
      JudgeCurve([](double t) { return std::min(t, 0.2) * 20'000 + 240 * t; }, length);
  REQUIRE(growth.lasting());
  const double rate = static_cast<double>(growth.gain) / kUnit * static_cast<double>(length) /
                      static_cast<double>(growth.span());
  CHECK(std::abs(rate - 240) < 24);
}

TEST_CASE("A leak is measured without the buffer beside it, wherever in an epoch the job ends") {
  const double epochs = GENERATE(9.1, 9.5, 9.95, 20.7);
  const Growth growth =
      JudgeCurve([&](double t) { return 100 * t + 300 * std::fmod(epochs * t, 1); }, ANY_LENGTH);
  REQUIRE(growth.lasting());
  CHECK(std::abs(static_cast<double>(growth.held) / kUnit - 95) < 10);
}

TEST_CASE("Caches, epochs and bursts are not growing") {
  const Time length = ANY_LENGTH;
  const auto shape = [&](const Curve& units) { return JudgeCurve(units, length).shape; };
  CHECK(shape([](double t) { return 10 * t; }) == Shape::kLevel);
  for (const double fills : {2, 3, 4, 12})
    CHECK(shape([&](double t) { return 8000 * -std::expm1(-fills * t); }) == Shape::kFilling);
  for (const double epochs : {1.97, 2.93, 2.999, 4.3, 7.5})
    CHECK(shape([&](double t) { return 500 * std::fmod(epochs * t, 1); }) != Shape::kGrowing);
  CHECK(shape([](double t) { return 100 * std::floor(3 * t); }) == Shape::kBurst);
  CHECK(shape([](double t) { return t + (t < 0.92 ? 0 : 50'000 * (t - 0.92)); }) == Shape::kBurst);
  CHECK(shape([](double t) { return std::min(10'000 * t, 500.0); }) == Shape::kBurst);
}

TEST_CASE("Growth that ended before the work did is told apart") {
  const Time length = ANY_LENGTH;
  const double until = GENERATE(0.3, 0.5, 0.75);
  const Growth kept = JudgeCurve([&](double t) { return 500 * std::min(t, until); }, length);
  CHECK((kept.growing() && kept.stopped && !kept.given_back));
  const Growth freed = JudgeCurve([&](double t) { return t < until ? 500 * t : 0; }, length);
  CHECK((freed.growing() && freed.went_on));
}

TEST_CASE("A machine that slows down or speeds up hides no leak, and makes none of a cache") {
  const double slower = GENERATE(0.2, 5.0);
  const Curve clock = [&](double t) {
    return (std::min(t, 0.6) + slower * std::max(t - 0.6, 0.0)) / (0.6 + slower * 0.4);
  };
  CHECK(JudgeCurve([](double t) { return 100 * t; }, 100 * kSecond, clock).lasting());
  CHECK_FALSE(JudgeCurve([](double t) { return 500 * -std::expm1(-3 * t); }, 100 * kSecond, clock)
                  .growing());
}

TEST_CASE("A leak that slows its own job down is still one") {
  const Curve clock = [](double t) { return t * t * (t + 0.5) / 1.5; };
  CHECK(JudgeCurve([](double t) { return 100 * t; }, 100 * kSecond, clock).lasting());
}

TEST_CASE("A loop that releases nothing must gain more") {
  const auto lasts = [](double units) {
    return JudgeCurve([&](double t) { return units * t; }, kSecond, std::identity(), false)
        .lasting();
  };
  CHECK(lasts(80));
  CHECK_FALSE(lasts(40));
}

TEST_CASE("A full cache that wanders is not growing") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::array<double, kCurveSteps / 10> entries = {};
    size_t next = 0;
    double held = 0;
    const Curve cache = [&](double) {
      double& entry = entries[next++ % entries.size()];
      held -= entry;
      return held += entry = static_cast<double>(random() % 20);
    };
    CHECK_FALSE(JudgeCurve(cache, 1000 * kSecond).lasting());
  }
}

TEST_CASE("A course has the least that was held in each cell, also once it is saved and restored") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    Course course;
    Course restored;
    std::vector<Course::Floor> changes = {{}};
    for (int i = 0; i < 400; ++i) {
      const Time time =
          changes.back().time + 1 + static_cast<Time>(random() % (1 << random() % 24));
      changes.push_back({time, {i / 8 + random() % 5, random() % 1000}});
      course.Add(time, changes.back().amount);
      restored.Add(time, changes.back().amount);
      restored = Course::Restore(restored.Save(time + 1), time + 1);
    }
    const Time end = changes.back().time;
    CHECK(restored.Save(end) == course.Save(end));
    for (size_t i = 1; i < changes.size(); ++i) {
      const Amount floor = course.At(changes[i].time);
      REQUIRE(floor.count <= changes[i].amount.count);
      REQUIRE(floor.bytes <= changes[i].amount.bytes);
      // No cell is wider than a 64th of the whole.
      const auto earlier =
          std::ranges::lower_bound(changes, changes[i].time - end / 64, {}, &Course::Floor::time);
      REQUIRE(floor.count >=
              static_cast<uint64_t>(std::max<int64_t>(earlier - changes.begin() - 2, 0)) / 8);
    }
  }
}

}  // namespace
}  // namespace gputrace
