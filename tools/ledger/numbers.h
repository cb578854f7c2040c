// How the monitor's records of a process's objects store numbers.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tools/ledger/time.h"
#include "trace_format/varint.h"

namespace gputrace {

inline void AppendNumber(std::string& bytes, uint64_t number) {
  std::array<char, format::kMaxVarintSize> coded = {};
  bytes.append(coded.data(), format::PutVarint(coded.data(), number));
}

// 0 past the end.
inline uint64_t TakeNumber(std::string_view& bytes) {
  uint64_t number = 0;
  if (!format::TakeVarint(bytes, number)) bytes = {};
  return number;
}

inline Time Ago(Time time, uint64_t age) {
  return time - static_cast<Time>(std::min<uint64_t>(age, time));
}

inline std::optional<uint64_t> OneLess(uint64_t stored) {
  return stored != 0 ? std::optional(stored - 1) : std::nullopt;
}

}  // namespace gputrace
