#include "tools/replay/sizings.h"

#include <algorithm>

namespace gputrace {
namespace {

// How long a refused call is taken to have run, if its start is not recorded.
constexpr Time kUnannouncedCall = 100 * kMillisecond;
// Far more than a host has threads in the call. Others are of processes whose end nobody saw.
constexpr size_t kSizingsKept = 1024;

}  // namespace

// A process that is killed in the call records no end of it.
std::optional<Time> Sizings::EndOf(const Sizing& sizing) const {
  const Ending& ending = ledger_.processes[sizing.act.process].ending;
  if (sizing.failed || ending.traced_on()) return sizing.failed;
  return ending.time;
}

// A failed call's refusal follows its end, so it counts as running for a little longer.
void Sizings::ForgetOld() {
  Time needed = now_ - kUnannouncedCall;
  for (const Sizing& sizing : sizings_) {
    if (EndOf(sizing).value_or(now_) >= now_ - kSecond) needed = std::min(needed, sizing.began);
  }
  std::erase_if(sizings_, [&](const Sizing& old) { return EndOf(old).value_or(now_) < needed; });
  if (sizings_.size() >= kSizingsKept) sizings_.erase(sizings_.begin());
}

void Sizings::Observe(Act act, const format::Shm& record) {
  using enum format::ShmAction;
  if (record.action == kSizing) {
    constexpr uint64_t kLargest = uint64_t{1} << 52;  // Keeps sums in range.
    ForgetOld();
    return sizings_.push_back(
        {act, record.device, record.inode, std::min(record.wanted, kLargest), now_});
  }
  if (record.action != kSized && record.action != kSeen) return;
  const auto own = std::ranges::find_if(sizings_, [&](const Sizing& sizing) {
    return !sizing.failed && sizing.act.process == act.process && sizing.inode == record.inode &&
           sizing.device == record.device;
  });
  if (own == sizings_.end()) return;
  if (record.action == kSized) {
    sizings_.erase(own);
  } else {
    own->failed = now_;
  }
}

std::vector<Sizing> Sizings::RivalsOf(Act act, uint64_t device) const {
  const Sizing* own = nullptr;
  for (const Sizing& sizing : sizings_) {
    if (sizing.act.process == act.process && sizing.act.stack == act.stack && sizing.failed &&
        *sizing.failed >= (own != nullptr ? own->failed : now_ - kSecond)) {
      own = &sizing;
    }
  }
  const Time from = own != nullptr ? own->began : now_ - kUnannouncedCall;
  std::vector<Sizing> rivals;
  for (const Sizing& sizing : sizings_) {
    // With no start to go by, a process's earlier try would pass for its own rival.
    const bool ours = own != nullptr ? sizing.inode == own->inode
                                     : sizing.act.process == act.process && sizing.failed;
    if (sizing.device == device && !ours && EndOf(sizing).value_or(now_) >= from &&
        std::ranges::count(rivals, sizing.inode, &Sizing::inode) == 0) {
      rivals.push_back(sizing);
    }
  }
  return rivals;
}

void Sizings::Transfer(Archive& a) { a(sizings_); }

}  // namespace gputrace
