#include "interpose/log/lane.h"

#include <algorithm>

#include "interpose/log/budget.h"
#include "interpose/run/trouble.h"
#include "interpose/system/patience.h"
#include "interpose/system/rare_lock.h"

namespace gputrace::interpose {
namespace {

constexpr uint32_t kFirstSegmentSize = 1 << 10;
constexpr uint32_t kFullSegmentSize = 64 << 10;
constexpr uint64_t kMaxWait = 2 * kSecond;
constexpr uint64_t kBetweenSweeps = 20 * kMillisecond;
// A try for a window costs a thread. After this many losses in a row, only one in as many tries.
constexpr uint32_t kLossesPerTry = 64;
// Hooks nest when signal handlers do, and never this deep.
constexpr uint32_t kMostLanesOfThread = 8;
constexpr size_t kMostLanesCompared = 16;
constexpr uint16_t kLongestPause = 255;   // In records.
constexpr uint32_t kSealer = UINT32_MAX;  // The owner of a lane while someone else seals it.
constexpr uint32_t kSeized = kSealer - 1;

// Lanes or a window stayed busy for all of a wait. Waiting again would not help.
std::atomic<bool> waited_in_vain;
std::atomic<uint32_t> losses_in_a_row;
std::atomic<uint64_t> next_sweep;
std::atomic<uint32_t> seizer;  // A thread's id.

RareLock log_lock;
constinit LogFile log_file;
// Threads take the first lane that is free, so these few write nearly everything.
std::array<format::IndexedEvents, 4> lane_events;

}  // namespace

constinit std::array<Lane, Lane::kLanes> Lane::lanes_;
constinit std::array<Scratch, Lane::kLanes> Lane::scratches_ = {};

constinit std::atomic<uint32_t> Lane::lanes_used_;

std::span<Lane> Lane::UsedLanes() { return {lanes_.data(), lanes_used_.load()}; }

// A record that the next one could depend on was written before whatever the program did to hand
// the resource over, which makes its time visible here. And a later record of another thread is
// stamped by the clock, which has moved on by more than 1 ns for each of ours, or passes this test.
bool Lane::IsAheadOfOthers() {
  if (pause_ != 0) {
    --pause_;
    return false;
  }
  const std::span<Lane> lanes = UsedLanes();
  const bool ahead =
      lanes.size() <= kMostLanesCompared && std::ranges::all_of(lanes, [&](const Lane& lane) {
        return &lane == this || lane.written_at_.load(std::memory_order_relaxed) < coding_.time;
      });
  pause_ = ahead ? 0 : next_pause_;
  next_pause_ = ahead ? next_pause_ / 2 : std::min<uint16_t>(2 * next_pause_ + 1, kLongestPause);
  return ahead;
}

uint64_t Lane::LatestWrite() {
  uint64_t latest = 0;
  for (const Lane& lane : UsedLanes())
    latest = std::max(latest, lane.written_at_.load(std::memory_order_relaxed));
  return latest;
}

Lane* Lane::BorrowAnother(uint32_t tid, uint32_t& hint) {
  if (LogStopped()) {
    log_file.CountLost();
    return nullptr;
  }
  for (uint32_t i = 0; i < kLanes && seizer.load() == tid; ++i) {
    uint32_t seized = kSeized;
    if (lanes_[i].owner_.compare_exchange_strong(seized, tid)) return &lanes_[hint = i];
  }
  if (Lane& last = lanes_[hint]; last.owner_.load() == tid) TakeBackOwn(tid, last);
  // With more busy threads than lanes, most lanes belong to threads that wait for a processor.
  Patience patience(kMaxWait);
  uint64_t seen = 0;
  do {
    for (uint32_t i = 0; i < kLanes; ++i) {
      uint32_t used = lanes_used_.load();
      while (used <= i && !lanes_used_.compare_exchange_weak(used, i + 1)) {
      }
      hint = i;  // First, so that a signal handler knows which lane it has interrupted.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (lanes_[i].TryBorrow(tid)) return &lanes_[hint = i];
    }
    if (seizer.load() != 0) return nullptr;  // The caller waits for the next log instead.
    TakeBackFromEnded();
    if (const uint64_t latest = LatestWrite(); std::exchange(seen, latest) != latest)
      patience.Renew();
  } while (!waited_in_vain.load() && patience.Nap());
  waited_in_vain.store(true);
  log_file.CountLost();
  Complain({"records are being lost: too many traced calls were left unfinished"});
  return nullptr;
}

// A signal handler that jumps out of a hook, or ends its thread, never returns the lane. A record
// may be half written, so the next one begins a new segment.
void Lane::TakeBack(uint32_t owner) {
  if (orphaned_ || !owner_.compare_exchange_strong(owner, kSealer)) return;
  limit_ = next_;
  segment_size_ = 0;
  Return();
}

// Of more lanes than a thread could be using, the one that it left first is abandoned.
void Lane::TakeBackOwn(uint32_t tid, Lane& last) {
  const SignalsBlocked blocked;
  last.left_at_ = Now();
  Lane* first = &last;
  uint32_t count = 0;
  for (Lane& lane : UsedLanes()) {
    if (lane.owner_.load() != tid || lane.orphaned_) continue;
    ++count;
    if (lane.left_at_ < first->left_at_) first = &lane;
  }
  if (count >= kMostLanesOfThread) first->TakeBack(tid);
}

// It takes a system call for each lane, so of many waiters only one does it now and then.
void Lane::TakeBackFromEnded() {
  const uint64_t now = Now();
  uint64_t due = next_sweep.load();
  if (now < due || !next_sweep.compare_exchange_strong(due, now + kBetweenSweeps)) return;
  const SignalsBlocked blocked;
  for (Lane& lane : UsedLanes()) {
    const uint32_t owner = lane.owner_.load();
    if (owner != 0 && owner < kSeized && Sys(SYS_tkill, owner, 0) == -ESRCH) lane.TakeBack(owner);
  }
}

Scratch& Lane::scratch() const { return scratches_[number()]; }

void Lane::Seal() {
  if (segment_ == nullptr) return;
  std::atomic_ref(segment_->seal)
      .store(format::Checksum(records(), segment_->committed), std::memory_order_release);
  segment_ = nullptr;
  next_ = limit_ = nullptr;
}

void Lane::ForgetSegment() {
  segment_ = nullptr;
  next_ = limit_ = nullptr;
  segment_size_ = 0;
}

// Returns whether a busy lane is left in the range.
bool Lane::SealIdleWithin(const char* start, const char* end) {
  bool busy = false;
  for (Lane& lane : UsedLanes()) {
    const auto* at = reinterpret_cast<const char*>(lane.segment_);
    if (at == nullptr || at < start || at >= end) continue;
    if (!lane.TryBorrow(kSealer)) {
      busy = true;
      continue;
    }
    lane.Seal();
    lane.segment_size_ = 0;
    lane.Return();
  }
  return busy;
}

Lane::Progress Lane::TryAdvance(uint32_t least) {
  const RareLock::Hold hold(log_lock);
  if (!hold.held() || orphaned_) return Progress::kRefused;
  const MappedAccess access;
  Seal();
  const uint32_t size = std::clamp(segment_size_ * 2, kFirstSegmentSize, kFullSegmentSize);
  const uint32_t wanted = std::max(size, least);
  // The old window goes first, to make room in a process that is at its limits.
  const bool busy = log_file.DropWindows(log_file.NeedsWindow(wanted), SealIdleWithin);
  segment_ = log_file.Allocate(wanted);
  if (segment_ == nullptr) {
    if (LogStopped()) return Progress::kRefused;
    if (log_file.error() == LogFile::kOverBudget) return Progress::kNoRoomYet;
    return busy ? Progress::kWindowBusy : Progress::kRefused;
  }
  segment_size_ = size;
  next_ = records();
  limit_ = reinterpret_cast<char*>(segment_) + wanted;
  last_tid_ = 0;
  if (number() < lane_events.size()) coding_.events = &lane_events[number()];
  coding_.Restart(segment_->start_time);
  return Progress::kDone;
}

bool Lane::Advance(size_t size) {
  const uint64_t least =
      format::AlignUp(size + sizeof(format::SegmentHeader), format::kSegmentAlignment);
  const uint32_t losses = losses_in_a_row.load();
  const bool worth_trying =
      least <= format::kMaxSegmentSize && (losses < kLossesPerTry || losses % kLossesPerTry == 0);
  Progress progress = worth_trying ? TryAdvance(least) : Progress::kRefused;
  for (; progress == Progress::kNoRoomYet; progress = TryAdvance(least)) WaitForRoom();
  // At the limits there is no room for a new window until the last writer has left the old one.
  for (Patience patience(kMaxWait); progress == Progress::kWindowBusy && !waited_in_vain.load();) {
    if (!patience.Nap()) waited_in_vain.store(true);
    progress = TryAdvance(least);
  }
  if (progress == Progress::kDone) {
    losses_in_a_row.store(0);
    return true;
  }
  if (orphaned_) return false;  // The call was the parent's, and is in the parent's log.
  if (log_loss.load() != Loss::kNone) return false;  // The next hook sees to that.
  losses_in_a_row.fetch_add(1);
  log_file.CountLost();
  Complain({LogStopped() ? "recording stopped: cannot extend "
                         : "records are being lost: cannot extend ",
            log_file.path()},
           log_file.error());
  return false;
}

long Lane::OpenLog(std::string_view folder, const format::FileHeader& header) {
  lanes_used_.store(std::max(lanes_used_.load(), 1U));
  return log_file.Create(folder, header);
}

void Lane::AbandonLog(uint32_t parent_tid) {
  log_lock.Reset();
  losses_in_a_row.store(0);
  bool interrupted = false;
  for (Lane& lane : UsedLanes()) {
    if (parent_tid != 0 && lane.owner_.load() == parent_tid) interrupted = lane.orphaned_ = true;
    if (lane.orphaned_) continue;
    lane.owner_.store(0);
    lane.ForgetSegment();
  }
  seizer.store(0);
  log_file.Abandon(interrupted);
}

void Lane::SealIdle() {
  const RareLock::Hold hold(log_lock);
  const MappedAccess access;
  if (hold.held()) SealIdleWithin(nullptr, reinterpret_cast<const char*>(UINTPTR_MAX));
}

void Lane::FitAddressLimit() {
  const RareLock::Hold hold(log_lock);
  if (hold.held()) log_file.FitAddressLimit();
}

void Lane::StopLog(format::Stop why, int error) {
  const RareLock::Hold hold(log_lock);
  const MappedAccess access;
  if (hold.held()) log_file.Stop(why, error);
}

bool Lane::AnyHeldBy(uint32_t tid) {
  return std::ranges::any_of(
      UsedLanes(), [&](const Lane& lane) { return lane.owner_.load() == tid && !lane.orphaned_; });
}

// Unused lanes too: a thread that saw the log running may still be about to take one.
bool Lane::SeizeAll(uint32_t tid) {
  seizer.store(tid);
  lanes_used_.store(kLanes);
  Patience patience(kMaxWait);
  for (Lane& lane : lanes_) {
    while (!lane.orphaned_ && !lane.TryBorrow(kSeized)) {
      TakeBackFromEnded();
      if (!patience.Nap()) return false;
    }
  }
  return true;
}

const char* Lane::LogPath() { return log_file.path(); }

void Lane::MarkLogLost() {
  const RareLock::Hold hold(log_lock);
  if (hold.held()) log_file.MarkLost();
}

void Lane::DropSeizedLog() {
  const RareLock::Hold hold(log_lock);
  bool interrupted = false;
  for (Lane& lane : lanes_) {
    interrupted |= lane.orphaned_;
    if (!lane.orphaned_) lane.ForgetSegment();
  }
  losses_in_a_row.store(0);
  log_file.Abandon(interrupted);
}

void Lane::ReturnSeized() {
  seizer.store(0);
  for (Lane& lane : lanes_) {
    if (lane.owner_.load() == kSeized) lane.Return();
  }
}

}  // namespace gputrace::interpose
