// The walker and the line decoder behind C functions, for walker_probe.py to call through ctypes.
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "cpython/line_table.h"
#include "interpose/stack/python_frames.h"

namespace gputrace::interpose {

struct ProbeText {
  const char* data;
  size_t size;
};

struct ProbeCode {
  ProbeText file, function, line_table;
  uint32_t first_line;
};

extern "C" {

void ProbeFind(PythonRuntime* runtime) {
  *runtime = FindPython([](const char* name) { return dlsym(RTLD_DEFAULT, name); });
}

size_t ProbeWalk(PythonFrame* frames, size_t capacity) { return WalkPython({frames, capacity}); }

void ProbeDescribe(const void* address, char* scratch, size_t size, ProbeCode* out) {
  const PythonCode code = DescribeCode(address, {scratch, size});
  *out = {.file = {code.file.data(), code.file.size()},
          .function = {code.function.data(), code.function.size()},
          .line_table = {code.line_table.data(), code.line_table.size()},
          .first_line = code.first_line};
}

uint32_t ProbeLine(uint32_t version, const char* table, size_t size, uint32_t first_line,
                   uint32_t offset) {
  return PythonLine(version, {table, size}, first_line, offset);
}

}  // extern "C"
}  // namespace gputrace::interpose
