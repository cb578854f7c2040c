// Decodes CPython's line tables. Any bytes are safe as a table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace {

// A table can only be read from its start, and a module's is long. But a module runs forwards, so a
// cursor goes on from where it last stood.
class LineCursor {
 public:
  // The source line of the instruction `offset` bytes into a code object's bytecode, or 0 if the
  // table gives it none. `python_version` is as PY_VERSION_HEX. Only `offset` may change from one
  // call to the next.
  uint32_t Seek(uint32_t python_version, std::string_view table, uint32_t first_line,
                uint32_t offset) {
    if (offset < start_) *this = {};
    const int64_t line = python_version >= kPython311   ? InLocations(table, first_line, offset)
                         : python_version >= kPython310 ? InRanges(table, first_line, offset)
                                                        : InStarts(table, first_line, offset);
    return line > 0 && line <= INT32_MAX ? static_cast<uint32_t>(line) : 0;
  }

 private:
  static constexpr uint32_t kPython310 = 0x030a0000;
  static constexpr uint32_t kPython311 = 0x030b0000;
  static constexpr int64_t kNoLine = 0;

  // 3.8 and 3.9: pairs of (bytes forward, signed lines forward), each the start of a new line.
  int64_t InStarts(std::string_view table, int64_t first_line, uint64_t offset) {
    for (; at_ + 1 < table.size(); at_ += 2) {
      const uint64_t end = start_ + static_cast<uint8_t>(table[at_]);
      if (offset < end) break;
      start_ = end;
      lines_ += static_cast<int8_t>(table[at_ + 1]);
    }
    return first_line + lines_;
  }

  // 3.10: pairs of (length in bytes, signed lines forward), each a range of instructions.
  int64_t InRanges(std::string_view table, int64_t first_line, uint64_t offset) {
    constexpr int8_t kRangeWithoutLine = -128;
    for (; at_ + 1 < table.size(); at_ += 2) {
      const uint64_t end = start_ + static_cast<uint8_t>(table[at_]);
      const auto step = static_cast<int8_t>(table[at_ + 1]);
      if (offset < end) return step == kRangeWithoutLine ? kNoLine : first_line + lines_ + step;
      start_ = end;
      if (step != kRangeWithoutLine) lines_ += step;
    }
    return kNoLine;
  }

  // Six bits a byte, lowest first, while bit 6 says that more follow. The value's bit 0 is its
  // sign.
  static int64_t SignedVarint(std::string_view table, size_t at) {
    uint32_t value = 0;
    for (size_t shift = 0; at < table.size() && shift < 32; ++at, shift += 6) {
      value |= static_cast<uint32_t>(table[at] & 0x3f) << shift;
      if ((table[at] & 0x40) == 0) break;
    }
    const int64_t magnitude = value >> 1;
    return (value & 1) != 0 ? -magnitude : magnitude;
  }

  // Since 3.11: entries of varying size, of which only the first byte has its top bit set.
  //
  //     1 ffff nnn    form f, for the next n + 1 two-byte code units
  //
  //     0 to 9     the same line          13, 14   a signed varint of lines forward follows
  //     10 to 12   f - 10 lines forward   15       no line
  //
  // The other bytes hold columns and end lines.
  int64_t InLocations(std::string_view table, int64_t first_line, uint64_t offset) {
    for (LineCursor here = *this; here.at_ < table.size(); ++here.at_) {
      const auto head = static_cast<uint8_t>(table[here.at_]);
      if ((head & 0x80) == 0) continue;
      const int form = head >> 3 & 0xf;
      const int64_t step = form == 13 || form == 14   ? SignedVarint(table, here.at_ + 1)
                           : form >= 10 && form <= 12 ? form - 10
                                                      : 0;
      const uint64_t end = here.start_ + 2 * ((head & 7) + 1);
      if (offset < end) {
        *this = here;
        return form == 15 ? kNoLine : first_line + lines_ + step;
      }
      here.start_ = end;
      here.lines_ += step;
    }
    return kNoLine;
  }

  // Before the entry that it stands at.
  size_t at_ = 0;
  uint64_t start_ = 0;  // In the bytecode.
  int64_t lines_ = 0;   // From the first line.
};

inline uint32_t PythonLine(uint32_t python_version, std::string_view table, uint32_t first_line,
                           uint32_t offset) {
  return LineCursor().Seek(python_version, table, first_line, offset);
}

}  // namespace gputrace
