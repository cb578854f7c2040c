// How a Course, a Series or a History is written in a checkpoint: as varints, with each time as its
// distance before the previous one. Any bytes give times in order, between the run's start and
// `now`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "trace_format/varint.h"

namespace gputrace {

class HistoryWriter {
 public:
  explicit HistoryWriter(int64_t now) : now_(now), last_(now) {}

  void Number(uint64_t value) {
    std::array<char, format::kMaxVarintSize> coded = {};
    bytes_.append(coded.data(), format::PutVarint(coded.data(), value));
  }
  // One that is no part of the sequence.
  void Age(int64_t time) { Number(now_ - std::min(now_, time)); }
  void Earlier(int64_t time) {
    Number(last_ - std::min(last_, time));
    last_ = std::min(last_, time);
  }
  std::string Take() { return std::move(bytes_); }

 private:
  int64_t now_;
  int64_t last_;
  std::string bytes_;
};

inline int64_t TimeAtAge(int64_t now, uint64_t age) {
  return now - static_cast<int64_t>(std::min<uint64_t>(age, now));
}

class HistoryReader {
 public:
  HistoryReader(std::string_view bytes, int64_t now) : bytes_(bytes), now_(now), last_(now) {}

  bool done() const { return bytes_.empty(); }
  std::string_view rest() const { return bytes_; }
  uint64_t Number() {
    uint64_t value = 0;
    if (!format::TakeVarint(bytes_, value)) bytes_ = {};
    return value;
  }
  int64_t Age() { return TimeAtAge(now_, Number()); }
  int64_t Earlier() { return last_ = TimeAtAge(last_, Number()); }

 private:
  std::string_view bytes_;
  int64_t now_;
  int64_t last_;
};

}  // namespace gputrace
