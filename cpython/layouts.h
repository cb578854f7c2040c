// Where each CPython version keeps its threads, frames, code and text, on 64-bit Linux.
// tests/python_stack/test_python_layouts.py checks every figure against an interpreter's headers.
#pragma once

#include <cstdint>

namespace gputrace {

// Bytes from the start of a structure.
using FieldOffset = uint16_t;
inline constexpr FieldOffset kNoField = 0xffff;

struct PythonObjectLayout {
  FieldOffset type;
  FieldOffset size;  // Also the length of a str.
  FieldOffset hash;  // Of a str or a bytes.
  FieldOffset bytes_data;
  FieldOffset type_basic_size;
};

struct PythonStrLayout {
  FieldOffset state;
  uint16_t kind_shift;  // In `state`: three bits of character width, then compact, then ASCII.
  FieldOffset ascii_data;
  FieldOffset compact_data;  // An instance of a subclass has a pointer to its characters here.
};

struct PythonCodeLayout {
  uint16_t basic_size;
  FieldOffset flags;
  FieldOffset first_line;
  FieldOffset file;
  FieldOffset function;
  FieldOffset line_table;
  FieldOffset serial = kNoField;  // co_version
  FieldOffset first_traceable = kNoField;
  FieldOffset bytecode = kNoField;
  FieldOffset thread_bytecodes = kNoField;  // co_tlbc
};

struct PythonThreadLayout {
  FieldOffset frame;                    // The current frame, or the _PyCFrame that holds it.
  FieldOffset cframe_frame = kNoField;  // In _PyCFrame.
  FieldOffset chunk = kNoField;
  FieldOffset chunk_top = kNoField;
  FieldOffset exception_state = kNoField;  // Inside the innermost running generator, if any.
};

// PyFrameObject up to 3.10, then _PyInterpreterFrame.
struct PythonFrameLayout {
  FieldOffset previous;
  FieldOffset code;
  FieldOffset instruction;  // An index up to 3.10, then a pointer.
  uint16_t index_unit = 0;  // Bytes per step of that index.
  FieldOffset owner = kNoField;
  FieldOffset is_entry = kNoField;
  FieldOffset thread_bytecode_index = kNoField;
};

// Where _Py_DebugOffsets states the offsets of the same names above.
struct PythonPublishedLayout {
  FieldOffset thread_frame = kNoField;
  FieldOffset frame_previous = kNoField;
  FieldOffset frame_code = kNoField;
  FieldOffset frame_instruction = kNoField;
  FieldOffset frame_owner = kNoField;
  FieldOffset frame_thread_bytecode_index = kNoField;
  FieldOffset code_file = kNoField;
  FieldOffset code_function = kNoField;
  FieldOffset code_line_table = kNoField;
  FieldOffset code_first_line = kNoField;
  FieldOffset code_bytecode = kNoField;
  FieldOffset bytes_data = kNoField;
  FieldOffset str_state = kNoField;
  FieldOffset str_ascii_data = kNoField;
};

struct PythonLayout {
  uint8_t minor;
  bool free_threaded;
  PythonObjectLayout object;
  PythonStrLayout str;
  PythonCodeLayout code;
  PythonThreadLayout thread;
  PythonFrameLayout frame;
  PythonPublishedLayout published;
};

// The same in every version that has them.
inline constexpr uint8_t kFrameOwnedByGenerator = 1;
inline constexpr uint8_t kFrameOwnedByEvaluator = 3;  // The marker that each evaluator call links.
inline constexpr uint32_t kCodeNewLocals = 2;         // Set for functions only.
inline constexpr uintptr_t kReferenceTags = 3;  // The low bits of a frame's references, since 3.14.
inline constexpr FieldOffset kExceptionStatePrevious = 8;
inline constexpr FieldOffset kExceptionStateToFrame = 32;  // Within a generator.
inline constexpr FieldOffset kThreadBytecodesEntries = 8;
inline constexpr FieldOffset kPublishedVersion = 8;
inline constexpr FieldOffset kPublishedFreeThreaded = 16;

// clang-format off
inline constexpr PythonObjectLayout kObjectWithGil =
    {.type = 8, .size = 16, .hash = 24, .bytes_data = 32, .type_basic_size = 32};
inline constexpr PythonObjectLayout kObjectFreeThreaded =
    {.type = 24, .size = 32, .hash = 40, .bytes_data = 48, .type_basic_size = 48};

inline constexpr PythonStrLayout kStrSince38 =
    {.state = 32, .kind_shift = 2, .ascii_data = 48, .compact_data = 72};
inline constexpr PythonStrLayout kStrSince312 =
    {.state = 32, .kind_shift = 2, .ascii_data = 40, .compact_data = 56};

inline constexpr PythonCodeLayout kCodeSince38 =
    {.basic_size = 176, .flags = 36, .first_line = 40, .file = 104, .function = 112,
     .line_table = 120};

inline constexpr PythonThreadLayout kThreadSince313 =
    {.frame = 72, .chunk = 232, .chunk_top = 240, .exception_state = 120};

inline constexpr PythonPublishedLayout kPublished313 =
    {.thread_frame = 184, .frame_previous = 232, .frame_code = 240, .frame_instruction = 248,
     .frame_owner = 264, .code_file = 280, .code_function = 296, .code_line_table = 304,
     .code_first_line = 312, .code_bytecode = 344, .bytes_data = 528, .str_state = 544,
     .str_ascii_data = 560};
inline constexpr PythonPublishedLayout kPublished314 =
    {.thread_frame = 208, .frame_previous = 256, .frame_code = 264, .frame_instruction = 272,
     .frame_owner = 288, .frame_thread_bytecode_index = 304, .code_file = 320,
     .code_function = 336, .code_line_table = 344, .code_first_line = 352, .code_bytecode = 384,
     .bytes_data = 608, .str_state = 624, .str_ascii_data = 640};

inline constexpr PythonLayout kPythonLayouts[] = {
    {.minor = 8, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince38,
     .code = kCodeSince38,
     .thread = {.frame = 24},
     .frame = {.previous = 24, .code = 32, .instruction = 104, .index_unit = 1}},

    {.minor = 9, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince38,
     .code = kCodeSince38,
     .thread = {.frame = 24},
     .frame = {.previous = 24, .code = 32, .instruction = 104, .index_unit = 1}},

    {.minor = 10, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince38,
     .code = kCodeSince38,
     .thread = {.frame = 24},
     .frame = {.previous = 24, .code = 32, .instruction = 96, .index_unit = 2}},

    {.minor = 11, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince38,
     .code = {.basic_size = 184, .flags = 48, .first_line = 72, .file = 112, .function = 128,
              .line_table = 136, .first_traceable = 168, .bytecode = 184},
     .thread = {.frame = 56, .cframe_frame = 8, .chunk = 296, .chunk_top = 304,
                .exception_state = 120},
     .frame = {.previous = 48, .code = 32, .instruction = 56, .owner = 69, .is_entry = 68}},

    {.minor = 12, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince312,
     .code = {.basic_size = 192, .flags = 48, .first_line = 68, .file = 112, .function = 128,
              .line_table = 136, .serial = 92, .first_traceable = 176, .bytecode = 192},
     .thread = {.frame = 56, .cframe_frame = 0, .chunk = 232, .chunk_top = 240,
                .exception_state = 104},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70}},

    {.minor = 13, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince312,
     .code = {.basic_size = 200, .flags = 48, .first_line = 68, .file = 112, .function = 128,
              .line_table = 136, .serial = 92, .first_traceable = 184, .bytecode = 200},
     .thread = kThreadSince313,
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .published = kPublished313},

    {.minor = 13, .free_threaded = true, .object = kObjectFreeThreaded,
     .str = {.state = 48, .kind_shift = 2, .ascii_data = 56, .compact_data = 72},
     .code = {.basic_size = 216, .flags = 64, .first_line = 84, .file = 128, .function = 144,
              .line_table = 152, .serial = 108, .first_traceable = 200, .bytecode = 216},
     .thread = kThreadSince313,
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .published = kPublished313},

    {.minor = 14, .free_threaded = false, .object = kObjectWithGil, .str = kStrSince312,
     .code = {.basic_size = 208, .flags = 48, .first_line = 68, .file = 112, .function = 128,
              .line_table = 136, .serial = 92, .first_traceable = 192, .bytecode = 208},
     .thread = kThreadSince313,
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 74},
     .published = kPublished314},

    {.minor = 14, .free_threaded = true, .object = kObjectFreeThreaded,
     .str = {.state = 48, .kind_shift = 8, .ascii_data = 56, .compact_data = 72},
     .code = {.basic_size = 232, .flags = 64, .first_line = 84, .file = 128, .function = 144,
              .line_table = 152, .serial = 108, .first_traceable = 208, .bytecode = 232,
              .thread_bytecodes = 224},
     .thread = kThreadSince313,
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 78,
               .thread_bytecode_index = 72},
     .published = kPublished314},
};
// clang-format on

constexpr const PythonLayout* FindPythonLayout(uint32_t minor, bool free_threaded) {
  for (const PythonLayout& layout : kPythonLayouts) {
    if (layout.minor == minor && layout.free_threaded == free_threaded) return &layout;
  }
  return nullptr;
}

}  // namespace gputrace
