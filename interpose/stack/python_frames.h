// The calling thread's Python stack, read from CPython's own structures without the GIL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpython/line_table.h"

namespace gputrace::interpose {

enum class PythonSupport { kAbsent, kSupported, kUnknownVersion };

struct PythonRuntime {
  PythonSupport support = PythonSupport::kAbsent;
  uint32_t version = 0;  // As PY_VERSION_HEX.
  bool free_threaded = false;
  uintptr_t address = 0;  // Of some function in the interpreter's module.
};

// Looks for an interpreter through `find_symbol`, which returns null for a missing symbol. Call it
// again after libraries were loaded; once found, the interpreter is kept until ForgetPython.
PythonRuntime FindPython(void* (*find_symbol)(const char* name));

// For when the interpreter's library was unloaded.
void ForgetPython();

// Whether an interpreter was found and has begun to shut down.
bool PythonFinalizing();

struct PythonFrame {
  const void* code;
  uint64_t identity;  // Of the code object; differs when another one reuses its address.
  uint32_t offset;    // Of the current instruction, in bytes from the start of the bytecode.
  bool entry;         // The outermost frame run by one call of _PyEval_EvalFrameDefault.
};

// Fills `frames`, innermost first, and returns how many: none without a supported interpreter, on a
// thread that Python does not know, or during finalisation. Never call it for a release: CPython
// unmaps a frame chunk while the current frame still points into it.
size_t WalkPython(std::span<PythonFrame> frames);

// A hash of where those frames stand, at a fraction of the cost; 0 if there are none. Before 3.12
// it can be the same for a code object that has taken over all the addresses of another.
uint64_t SketchPython();

struct PythonCode {
  std::string_view file;      // UTF-8; undecodable bytes of a path come back as they were.
  std::string_view function;  // UTF-8; the qualified name where the version has one.
  uint32_t first_line = 0;
  std::string_view line_table;  // Raw co_lnotab or co_linetable.
};

// `code` comes from a walk in the same hook. Names that need conversion go to `scratch`, and are
// cut to fit it. The result is empty if finalisation has begun since.
PythonCode DescribeCode(const void* code, std::span<char> scratch);

// Likewise, or 0. `cursor` is a new one, or has served only this frame's code.
uint32_t LineOf(const PythonFrame& frame, LineCursor& cursor);

}  // namespace gputrace::interpose
