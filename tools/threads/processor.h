// What reading another process's threads must know of x86-64.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace gputrace::inspect {

// By DWARF's numbers. The kernel shows only the last two of a thread that waits.
inline constexpr size_t kFramePointer = 6;
inline constexpr size_t kStackPointer = 7;
inline constexpr size_t kInstructionPointer = 16;
using Registers = std::array<std::optional<uint64_t>, kInstructionPointer + 1>;

// Where glibc has kept a thread's id in its descriptor since before 2.17, and a mutex's owner.
inline constexpr uint64_t kIdInThread = 0x2d0;
inline constexpr uint64_t kOwnerInMutex = 8;

inline constexpr size_t kLongestCall = 7;
inline constexpr size_t kLongestPrologue = 96;

// Whether these kLongestCall bytes end with a call: a direct one, or FF /2.
inline bool EndsWithCall(std::string_view code) {
  const auto byte = [&](size_t back) { return static_cast<uint8_t>(code[code.size() - back]); };
  for (const size_t size : {2, 3, 4, 6, 7}) {
    if (byte(size) == 0xff && (byte(size - 1) & 0x38) == 0x10) return true;
  }
  return byte(5) == 0xe8;
}

// mov rbp, rsp
inline constexpr size_t kFrameSetup = 3;
inline bool SetsUpFrame(std::string_view code) { return code == "\x48\x89\xe5"; }

// How much room a function that goes on so makes for its variables, by `sub rsp`.
inline uint64_t RoomMadeBy(std::string_view prologue) {
  const size_t near = prologue.find("\x48\x83\xec");
  const size_t far = prologue.find("\x48\x81\xec");
  const size_t at = std::min(near, far);
  uint32_t room = 0;
  if (at != std::string_view::npos && at + 7 <= prologue.size())
    std::memcpy(&room, &prologue[at + 3], at == near ? 1 : sizeof room);
  return room;
}

}  // namespace gputrace::inspect
