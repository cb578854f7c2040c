// Where a record ends, which can be told without knowing its type or the records before it.
#pragma once

#include <cstdint>
#include <string_view>

#include "trace_format/echoes.h"
#include "trace_format/shapes.h"
#include "trace_format/varint.h"

namespace gputrace::format {

struct Framed {
  uint8_t code = 0;  // A type, or the first byte of an echo or a repeat.
  uint64_t elapsed = 0;
  std::string_view fields;
};

// The two lowest bits of a coded key.
enum KeyForm : uint8_t { kAsItIs, kDistance, kDistanceIn256s, kInFullNext };

// Of an echo or a repeat.
[[gnu::always_inline]] inline bool SkipShortFields(uint8_t code, std::string_view& in) {
  uint64_t value = 0;
  if (code < kFirstRepeat) return code != kFarEcho || TakeVarint(in, value);
  if (code >= kFarRepeat) {
    if (in.empty()) return false;
    in.remove_prefix(1);
  }
  if (!TakeVarint(in, value) || (value % 4 == kInFullNext && !TakeVarint(in, value))) return false;
  if (code != kNamedRepeat) return true;
  if (!TakeVarint(in, value)) return false;
  if (value == 0) return true;
  if (!TakeVarint(in, value) || value > in.size()) return false;
  in.remove_prefix(value);
  return true;
}

// Consumes one from the front of `in`, unless it is malformed or cut short.
[[gnu::always_inline]] inline bool TakeFramed(std::string_view& in, Framed& record) {
  if (in.empty() || in[0] == 0) return false;
  record.code = static_cast<uint8_t>(in[0]);
  std::string_view rest(in.data() + 1, in.size() - 1);
  if (record.code == kEcho) {
    record.elapsed = 1;
    record.fields = {rest.data(), 0};
  } else if (record.code >= kFarEcho) {
    if (!TakeVarint(rest, record.elapsed)) return false;
    const char* const start = rest.data();
    if (!SkipShortFields(record.code, rest)) return false;
    record.fields = {start, rest.data()};
  } else {
    uint64_t length = 0;
    if (!TakeVarint(rest, length) || length > rest.size()) return false;
    record.fields = {rest.data(), length};
    if (!TakeVarint(record.fields, record.elapsed)) return false;
    rest.remove_prefix(length);
  }
  in = rest;
  return true;
}

}  // namespace gputrace::format
