// Unsigned LEB128, and the zigzag form for differences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace::format {

inline constexpr size_t kMaxVarintSize = 10;

inline char* PutVarint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

// Consumes one from the front of `in`. False if it is cut short or too long.
[[gnu::always_inline]] inline bool TakeVarint(std::string_view& in, uint64_t& value) {
  value = 0;
  for (size_t i = 0; i < in.size() && i < kMaxVarintSize; ++i) {
    const auto byte = static_cast<uint8_t>(in[i]);
    value |= static_cast<uint64_t>(byte & 0x7f) << (7 * i);
    if (byte < 0x80) [[likely]] {
      in.remove_prefix(i + 1);
      return true;
    }
  }
  return false;
}

constexpr uint64_t Zigzag(uint64_t difference) {
  return (difference << 1) ^ (0 - (difference >> 63));
}
constexpr uint64_t Unzigzag(uint64_t value) { return (value >> 1) ^ (0 - (value & 1)); }

}  // namespace gputrace::format
