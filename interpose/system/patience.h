// A bounded wait for another thread, which may itself be waiting for a processor.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

// The process's waiters wake in turn, or a crowd of them would keep that thread from running. Only
// naps count against the bound: while the waiter is stopped or kept from running, so may it be.
class Patience {
 public:
  explicit Patience(uint64_t bound) : bound_(bound) {}

  // False, and at once, when it has run out.
  bool Nap();

  // For when the other has been seen to get on.
  void Renew() { slept_ = 0; }

 private:
  uint64_t bound_;
  uint64_t slept_ = 0;
};

}  // namespace gputrace::interpose
