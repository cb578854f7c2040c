// Since 3.13 _PyRuntime starts with _Py_DebugOffsets, in which an interpreter states its layout.
#pragma once

#include <cstdint>

#include "cpython/layouts.h"

namespace gputrace {

inline constexpr uint32_t kFirstMinorToPublish = 13;
inline constexpr uint64_t kPublishedCookie = 0x7970677562656478;  // "xdebugpy"

// Release levels in PY_VERSION_HEX. Structures are frozen from the first candidate on.
inline constexpr uint32_t kAlpha = 0xa;
inline constexpr uint32_t kBeta = 0xb;
inline constexpr uint32_t kCandidate = 0xc;
inline constexpr uint32_t kFinal = 0xf;

// Takes the offsets in threads and frames, which a patch release may move. Those in objects have to
// match: fields that are not published lie between them, and a match also shows that the list
// itself has not moved.
template <typename Memory>
bool ApplyPublishedOffsets(Memory&& memory, uintptr_t published, PythonLayout& layout) {
  // No field of a thread state or a frame that we read lies further in.
  constexpr uint64_t kLargestOffset = 1024;
  const auto matches = [&](FieldOffset at, FieldOffset field) {
    return memory.template Read<uint64_t>(published + at) == field;
  };
  const auto take = [&](FieldOffset at, FieldOffset& field) {
    if (field == kNoField) return true;
    const auto offset = memory.template Read<uint64_t>(published + at);
    field = static_cast<FieldOffset>(offset);
    return offset <= kLargestOffset;
  };
  const PythonPublishedLayout& at = layout.published;
  return matches(at.code_file, layout.code.file) &&
         matches(at.code_function, layout.code.function) &&
         matches(at.code_line_table, layout.code.line_table) &&
         matches(at.code_first_line, layout.code.first_line) &&
         matches(at.code_bytecode, layout.code.bytecode) &&
         matches(at.bytes_data, layout.object.bytes_data) &&
         matches(at.str_state, layout.str.state) &&
         matches(at.str_ascii_data, layout.str.ascii_data) &&
         take(at.thread_frame, layout.thread.frame) &&
         take(at.frame_previous, layout.frame.previous) && take(at.frame_code, layout.frame.code) &&
         take(at.frame_instruction, layout.frame.instruction) &&
         take(at.frame_owner, layout.frame.owner) &&
         take(at.frame_thread_bytecode_index, layout.frame.thread_bytecode_index);
}

}  // namespace gputrace
