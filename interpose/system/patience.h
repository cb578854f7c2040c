// A bounded wait for another thread, which may itself be waiting for a processor.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

// The process's waiters wake in turn, or a crowd of them would keep that thread from running. A nap
// counts for at most twice its length: what stops or delays the waiter holds the other up too.
class Patience {
 public:
  explicit Patience(uint64_t bound) : bound_(bound) {}

  // False, and at once, when it has run out.
  bool Nap();

  // For when the other has been seen to get on.
  void Renew() { waited_ = 0; }

 private:
  uint64_t bound_;
  uint64_t waited_ = 0;
};

}  // namespace gputrace::interpose
