// The interpreter that FindPython accepted, for the files that read its memory.
#pragma once

#include <cstdint>

#include "cpython/layouts.h"

namespace gputrace::interpose {

struct PythonInterpreter {
  PythonLayout layout;
  uint32_t version;
  uintptr_t code_type;
  // Both only read, and work without the GIL, before initialisation and after finalisation.
  void* (*this_thread_state)();
  int (*is_finalizing)();
};

// Null unless the support is kSupported.
const PythonInterpreter* SupportedPython();

}  // namespace gputrace::interpose
