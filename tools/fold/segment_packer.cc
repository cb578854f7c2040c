#include "tools/fold/segment_packer.h"

#include "tools/system/file.h"

namespace gputrace {

char* SegmentPacker::Extend(uint64_t time, size_t room) {
  if (records_.empty() || records_.size() + room > kFull) {
    Seal();
    coding_.Restart(start_time_ = time);
  }
  records_.resize(records_.size() + room);
  return &records_[records_.size() - room];
}

void SegmentPacker::Copy(uint64_t time, uint8_t type, std::string_view fields) {
  char* out = Extend(time, 1 + 2 * format::kMaxVarintSize + fields.size());
  std::array<char, format::kMaxVarintSize> elapsed = {};
  time = std::max(time, coding_.time);
  const size_t size =
      format::PutVarint(elapsed.data(), time - std::exchange(coding_.time, time)) - elapsed.data();
  *out++ = static_cast<char>(type);
  out = std::copy_n(elapsed.data(), size, format::PutVarint(out, size + fields.size()));
  records_.resize(std::ranges::copy(fields, out).out - records_.data());
}

void SegmentPacker::Seal() {
  const uint64_t size =
      format::AlignUp(sizeof(format::SegmentHeader) + records_.size(), format::kSegmentAlignment);
  if (!records_.empty() && size <= format::kMaxSegmentSize) {
    format::SegmentHeader segment = {.size = static_cast<uint32_t>(size),
                                     .start_time = start_time_,
                                     .committed = static_cast<uint32_t>(records_.size()),
                                     .seal = format::Checksum(records_.data(), records_.size())};
    segment.check = segment.ExpectedCheck();
    const size_t end = segments_.size() + size;
    segments_.append(BytesOf(segment)).append(records_).resize(end);
  }
  records_.clear();
}

}  // namespace gputrace
