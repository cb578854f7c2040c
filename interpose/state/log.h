// Whether the log takes records. A process has one log at a time.
#pragma once

#include <atomic>

namespace gputrace::interpose {

// How its file has failed a store.
enum class Loss { kNone, kTruncated, kNoRoom };

inline std::atomic<bool> log_stopped = false;
inline std::atomic<Loss> log_loss = Loss::kNone;

inline bool LogStopped() { return log_stopped.load(std::memory_order_relaxed); }

inline void NoteLoss(Loss loss) {
  Loss none = Loss::kNone;
  log_loss.compare_exchange_strong(none, loss);
  log_stopped.store(true);
}

// For a log that no other will follow.
inline void StayStopped() {
  log_stopped.store(true);
  log_loss.store(Loss::kNone);
}

}  // namespace gputrace::interpose
