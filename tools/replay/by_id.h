// Remembers what look-ups by id gave. Ids nearly always count up from 1, so a vector will do.
#pragma once

#include <cstdint>
#include <vector>

namespace gputrace {

// `Value()` stands for one that is not known.
template <typename Value>
class ById {
 public:
  Value Find(uint64_t id) const { return id < values_.size() ? values_[id] : Value(); }

  // An id far beyond the others, as after damage, is passed over.
  void Remember(uint64_t id, Value value) {
    constexpr uint64_t kRoomForEach = 16;
    if (id > ++remembered_ * kRoomForEach && id >= values_.size()) return;
    if (id >= values_.size()) values_.resize(id + 1);
    values_[id] = value;
  }

 private:
  std::vector<Value> values_;
  uint64_t remembered_ = 0;
};

}  // namespace gputrace
