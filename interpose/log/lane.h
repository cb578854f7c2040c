// A lane is the right to write: an open segment, and room to work in that is not on the stack.
//
// A hook borrows one for as long as it records, never across the real call. A thread goes back to
// the lane it had last, so in practice it has its own, but ten thousand short threads need only a
// few, and a signal handler that interrupts a hook simply takes another.
//
// Nothing here relies on the order in which a processor performs plain loads and stores:
//
// - Taking `owner_` acquires and returning it releases, so each owner sees all that the last wrote.
// - `committed` is stored by a release after the records, `seal` after `committed`, and the file's
//   `end` after a segment's header. A reader loads each before a fence, and what it counts after
//   that: see TraceBytes. So it never decodes a byte that was not yet written.
// - An id is published by a release after its definition is committed, and loaded by an acquire. A
//   use is therefore committed after the definition, whichever lanes the two are in.
// - A thread that is killed has drained its stores before the kernel tells anyone of its end, and
//   they are a prefix of its program. So the log then ends with a whole record.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "interpose/log/log_file.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/system/clock.h"
#include "interpose/system/files.h"
#include "trace_format/encoder.h"
#include "trace_format/layout.h"

namespace gputrace::interpose {

struct Scratch {
  std::array<char, 2048> bytes;
  Path path;
  Path other_path;
};

class alignas(64) Lane {
 public:
  static constexpr uint32_t kLanes = 256;

  // Null if all stay taken while nothing is written. `hint` is the caller's last lane.
  static Lane* Borrow(uint32_t tid, uint32_t& hint) {
    // Read once: a signal handler that finds the lane taken changes the hint.
    Lane& last = lanes_[std::atomic_ref(hint).load(std::memory_order_relaxed)];
    if (!LogStopped() && last.TryBorrow(tid)) [[likely]] {
      return &last;
    }
    return BorrowAnother(tid, hint);
  }
  void Return() {
    if (!orphaned_) owner_.store(0, std::memory_order_release);
  }

  // Stamps the record later than `last_time` and commits it. False if it is not in the log.
  //
  // With a `tick`, a reading of CoarseNow, the record needs only its order in this process. It then
  // comes 1 ns after the lane's last, if that was in the same tick and no lane has written since.
  template <typename Record>
  [[gnu::always_inline]] bool Write(const Record& record, uint64_t& last_time, uint64_t tick = 0) {
    const uint32_t tid = owner_.load(std::memory_order_relaxed);
    const size_t size = format::MaxEncodedSize(record) + format::MaxEncodedSize(format::Thread{});
    if (size > static_cast<size_t>(limit_ - next_) && !Advance(size)) [[unlikely]] {
      return false;
    }
    const bool follows =
        tick != 0 && std::exchange(tick_, tick) == tick && tid == last_tid_ && WroteLast();
    const uint64_t now = follows ? coding_.time + 1 : Now();
    const MappedAccess access(now);
    last_time = std::max(now, last_time + 1);
    if (tid != last_tid_) [[unlikely]] {
      next_ = Encode(format::Thread{last_tid_ = tid}, last_time, coding_, next_);
    }
    next_ = Encode(record, last_time, coding_, next_);
    written_at_.store(last_time = coding_.time, std::memory_order_relaxed);
    std::atomic_ref(segment_->committed).store(next_ - records(), std::memory_order_release);
    return !orphaned_;
  }

  size_t number() const { return this - lanes_.data(); }
  Scratch& scratch() const;

  // The log as a whole.

  // For a process with one thread and signals blocked. Returns 0 or -errno.
  static long OpenLog(std::string_view folder, const format::FileHeader& header);
  // For a forked child, whose one thread was `parent_tid` before the fork.
  static void AbandonLog(uint32_t parent_tid);
  // Checksums what has been written, before an exit or an exec.
  static void SealIdle();
  static void FitAddressLimit();
  static void StopLog(format::Stop why, int error);

  // Replacing a log that has stopped, while other threads run. Signals must be blocked.

  static bool AnyHeldBy(uint32_t tid);
  // Waits for every writer to leave, and keeps all but `tid` out. False if one has not left.
  static bool SeizeAll(uint32_t tid);
  static const char* LogPath();
  static void MarkLogLost();
  static void DropSeizedLog();
  static void ReturnSeized();

 private:
  static std::array<Lane, kLanes> lanes_;
  static std::array<Scratch, kLanes> scratches_;

  static std::atomic<uint32_t> lanes_used_;  // So that the pages of the rest are never touched.

  static std::span<Lane> UsedLanes();
  static uint64_t LatestWrite();
  [[gnu::cold]] static Lane* BorrowAnother(uint32_t tid, uint32_t& hint);
  bool TryBorrow(uint32_t tid) {
    uint32_t free = 0;
    return owner_.load(std::memory_order_relaxed) == 0 &&
           owner_.compare_exchange_strong(free, tid, std::memory_order_acquire);
  }
  bool WroteLast() { return lanes_used_.load(std::memory_order_relaxed) == 1 || IsAheadOfOthers(); }
  bool IsAheadOfOthers();
  char* records() const { return reinterpret_cast<char*>(segment_ + 1); }
  [[gnu::cold]] bool Advance(size_t size);
  enum class Progress { kDone, kRefused, kWindowBusy, kNoRoomYet };
  Progress TryAdvance(uint32_t least);
  void Seal();
  void ForgetSegment();
  void TakeBack(uint32_t owner);
  static void TakeBackOwn(uint32_t tid, Lane& last);
  static void TakeBackFromEnded();
  static bool SealIdleWithin(const char* start, const char* end);

  std::atomic<uint32_t> owner_;
  uint32_t last_tid_ = 0;
  bool orphaned_ = false;  // It was in use across a fork, and its segment is the parent's.
  uint32_t segment_size_ = 0;
  format::SegmentHeader* segment_ = nullptr;  // Changes only under the log's lock.
  char* next_ = nullptr;
  char* limit_ = nullptr;
  std::atomic<uint64_t> written_at_;  // The time of its last record.
  uint64_t tick_ = 0;
  // Reading other threads' lanes is slow while they write, so a lane that was behind pauses.
  uint16_t pause_ = 0;
  uint16_t next_pause_ = 0;
  uint64_t left_at_ = 0;  // When its owner, still holding it, last went on to another hook.
  format::CodingState coding_;
};

}  // namespace gputrace::interpose
