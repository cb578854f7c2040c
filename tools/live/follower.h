// The ledger of a running job, again and again, at the cost of what is new each time.
#pragma once

#include <optional>

#include "tools/replay/replayer.h"

namespace gputrace {

class Follower {
 public:
  // `trace` is the same run's each time.
  Ledger Next(const Trace& trace, bool with_items);

  // What the last ledger was read from.
  const Trace& trace() const { return replayer_->trace(); }

 private:
  std::optional<Replayer> replayer_;
  Time end_ = 0;
};

}  // namespace gputrace
