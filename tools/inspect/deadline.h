// Bounds the time of loops whose lengths come from another process.
#pragma once

#include <chrono>
#include <cstdint>

namespace gputrace::inspect {

class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  void Set(Clock::time_point end) {
    end_ = end;
    passed_ = false;
  }

  // Call it at each step. It reads the clock at few of them.
  bool Passed() {
    if (!passed_ && ++steps_ % kStepsPerReading == 0) passed_ = Clock::now() > end_;
    return passed_;
  }

  bool has_passed() const { return passed_; }
  Clock::time_point end() const { return end_; }

 private:
  static constexpr uint32_t kStepsPerReading = 256;

  Clock::time_point end_ = Clock::time_point::max();
  uint32_t steps_ = 0;
  bool passed_ = false;
};

}  // namespace gputrace::inspect
