// Packs records into sealed segments, in memory.
#pragma once

#include <string>
#include <utility>

#include "trace_format/encoder.h"
#include "trace_format/layout.h"

namespace gputrace {

class SegmentPacker {
 public:
  template <typename Record>
  void Write(uint64_t time, const Record& record) {
    const size_t room = format::MaxEncodedSize(record);
    char* const out = Extend(time, room);
    records_.resize(format::Encode(record, time, coding_, out) - records_.data());
  }

  // For a record that is coded already. `fields` use no key and no name.
  void Copy(uint64_t time, uint8_t type, std::string_view fields);

  void Seal();
  bool has_sealed() const { return !segments_.empty(); }
  std::string TakeSealed() { return std::exchange(segments_, {}); }

 private:
  static constexpr size_t kFull = 64 << 10;

  char* Extend(uint64_t time, size_t room);

  std::string segments_;
  std::string records_;
  uint64_t start_time_ = 0;
  format::CodingState coding_;
};

}  // namespace gputrace
