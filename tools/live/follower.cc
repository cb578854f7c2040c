#include "tools/live/follower.h"

#include <algorithm>

#include "tools/system/proc.h"

namespace gputrace {
namespace {

// How long after its time a record may reach the folder, from this machine and from another. The
// records of that last stretch are read again for each ledger, so that all are taken in order.
constexpr Time kLatestRecord = 2 * kSecond;
constexpr Time kLatestCopy = 30 * kSecond;

}  // namespace

Ledger Follower::Next(const Trace& trace, bool with_items) {
  if (!replayer_) replayer_.emplace(trace, ReplayOptions{with_items, IsRunning});
  const bool here = std::ranges::all_of(
      trace.files, [](const TraceFile& file) { return IsRunning(file.header).has_value(); });
  if (here && replayer_->ProcessOf(trace.files[0].header)) {
    // Without this, all that came since the last ledger would be read twice.
    end_ = std::max(end_, replayer_->TimeOf(trace.files[0].header, MonotonicNow()));
  }
  replayer_->Advance(end_ - (here ? kLatestRecord : kLatestCopy));
  Ledger ledger = replayer_->Peek();
  end_ = ledger.end;
  return ledger;
}

}  // namespace gputrace
