// CPython's str, without its own conversion to UTF-8, which allocates.
//
// A `Memory` has `Read<T>(address)`. The hooks load their own memory, and the command reads
// another process's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpython/layouts.h"

namespace gputrace {

struct PythonStr {
  uintptr_t data;
  size_t length;   // In characters.
  uint32_t width;  // Bytes per character.
  bool ascii;
};

template <typename Memory>
PythonStr ReadStr(Memory&& memory, const PythonLayout& layout, uintptr_t str) {
  const uint32_t state =
      memory.template Read<uint32_t>(str + layout.str.state) >> layout.str.kind_shift;
  const bool compact = state & 8;
  const bool ascii = state & 16;
  const uintptr_t data = compact ? str + (ascii ? layout.str.ascii_data : layout.str.compact_data)
                                 : memory.template Read<uintptr_t>(str + layout.str.compact_data);
  const size_t length = data == 0 ? 0 : memory.template Read<size_t>(str + layout.object.size);
  return {data, length, state & 7, ascii};
}

// Python turns an undecodable byte of a path into the lone surrogate U+DC00 plus that byte.
enum class EscapedBytes { kRestore, kReplace };

// Cuts between characters.
template <typename Memory>
std::string_view EncodeUtf8(Memory&& memory, const PythonStr& str, EscapedBytes escaped,
                            std::span<char> out) {
  constexpr uint32_t kReplacementCharacter = 0xfffd;
  size_t used = 0;
  for (size_t index = 0; index < str.length; ++index) {
    uint32_t point = str.width == 4   ? memory.template Read<uint32_t>(str.data + index * 4)
                     : str.width == 2 ? memory.template Read<uint16_t>(str.data + index * 2)
                                      : memory.template Read<uint8_t>(str.data + index);
    const bool raw = escaped == EscapedBytes::kRestore && point >= 0xdc80 && point <= 0xdcff;
    if ((!raw && point >= 0xd800 && point <= 0xdfff) || point > 0x10ffff) {
      point = kReplacementCharacter;
    }
    const size_t size = raw || point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    if (size > out.size() - used) break;
    for (size_t i = size - 1; i > 0; --i, point >>= 6) {
      out[used + i] = static_cast<char>(0x80 | (point & 0x3f));
    }
    out[used] = static_cast<char>(size == 1 ? point : (0xff00 >> size) | point);
    used += size;
  }
  return {out.data(), used};
}

}  // namespace gputrace
