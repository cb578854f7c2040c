// A loop gets the same blocks from the same stacks in every step. So a segment remembers its latest
// *events*, the shape and the key of each repeat, and an *echo* says that one has happened again:
//
//   | 189 | time | back |     the event that is so many back
//   | 190 | time |            the event after the one that was echoed last
//   | 191 |                   the same, 1 ns later
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace gputrace::format {

inline constexpr uint8_t kFarEcho = 189;  // Record types end here.
inline constexpr uint8_t kTimedEcho = 190;
inline constexpr uint8_t kEcho = 191;

struct Event {
  static constexpr bool Fits(uint64_t key) { return key >> 56 == 0; }
  static constexpr Event Of(size_t shape, uint64_t key) { return {key << 8 | shape}; }

  size_t shape() const { return word & 0xff; }
  uint64_t key() const { return word >> 8; }
  bool operator==(const Event&) const = default;

  uint64_t word;
};

// Restart it before use. That costs nothing, and what is never filled is never touched.
class Events {
 public:
  static constexpr uint32_t kMost = 8192;

  void Restart() { count_ = next_ = 0; }
  uint32_t count() const { return count_; }
  uint32_t back_to_next() const { return count_ - next_; }

  // Null if there is none.
  const Event* Back(uint64_t back) const {
    return back - 1 < std::min(count_, kMost) ? &ring_[(count_ - back) % kMost] : nullptr;
  }

  void Add(Event event) { ring_[count_++ % kMost] = event; }

  // There must be such an event.
  Event Echo(uint32_t back) {
    const Event event = ring_[(count_ - back) % kMost];
    next_ = count_ - back + 1;
    Add(event);
    return event;
  }

 private:
  uint32_t count_;
  uint32_t next_;
  std::array<Event, kMost> ring_;
};

// A writer's, which also knows where it last saw each.
class IndexedEvents : public Events {
 public:
  // How far back an equal event is, or 0. It first tries whether the last step had one more.
  uint32_t Find(Event event) const {
    for (const uint32_t back :
         {back_to_next() - 1, uint32_t{static_cast<uint16_t>(count() - seen_at_[SlotOf(event)])}}) {
      if (const Event* found = Back(back); found != nullptr && *found == event) return back;
    }
    return 0;
  }

  // Before it is added or echoed.
  void Note(Event event) { seen_at_[SlotOf(event)] = static_cast<uint16_t>(count()); }

 private:
  static size_t SlotOf(Event event) { return event.word * 0x9e3779b97f4a7c15 >> 52; }

  std::array<uint16_t, 4096> seen_at_;  // What an earlier segment left there is at worst no match.
};

}  // namespace gputrace::format
