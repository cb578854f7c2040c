// Whether a segment starts at some place in a file.
#pragma once

#include <cstring>
#include <optional>
#include <string_view>

#include "trace_format/layout.h"

namespace gputrace {

// Empty unless `bytes` begin with a sound one.
inline std::optional<format::SegmentHeader> SegmentHeaderIn(std::string_view bytes) {
  format::SegmentHeader header;
  if (bytes.size() < sizeof header) return std::nullopt;
  memcpy(&header, bytes.data(), sizeof header);
  const bool sound = header.magic == format::kSegmentMagic &&
                     header.check == header.ExpectedCheck() && header.size > sizeof header &&
                     header.size <= format::kMaxSegmentSize &&
                     header.size % format::kSegmentAlignment == 0;
  return sound ? std::optional(header) : std::nullopt;
}

}  // namespace gputrace
