// A code object's names as UTF-8, without CPython's own conversion, which allocates.
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "interpose/stack/python_frames.h"
#include "interpose/stack/python_interpreter.h"
#include "interpose/stack/python_objects.h"

namespace gputrace::interpose {
namespace {

std::string_view ToUtf8(const PythonStr& str, EscapedBytes escaped, std::span<char> out) {
  if (str.ascii) return {reinterpret_cast<const char*>(str.data), str.length};
  return EncodeUtf8(OwnMemory(), str, escaped, out);
}

}  // namespace

PythonCode DescribeCode(const void* code, std::span<char> scratch) {
  const PythonInterpreter* python = SupportedPython();
  if (python == nullptr || python->is_finalizing() != 0) return {};
  const PythonLayout& layout = python->layout;
  const auto address = reinterpret_cast<uintptr_t>(code);
  const PythonStr file = ReadStr(OwnMemory(), layout, ReadField(address, layout.code.file));
  const PythonStr function = ReadStr(OwnMemory(), layout, ReadField(address, layout.code.function));

  PythonCode result;
  // A long name must not crowd the path out.
  result.function = ToUtf8(function, EscapedBytes::kReplace,
                           file.ascii ? scratch : scratch.first(scratch.size() / 2));
  result.file = ToUtf8(file, EscapedBytes::kRestore,
                       function.ascii ? scratch : scratch.subspan(result.function.size()));
  result.first_line = ReadField<uint32_t>(address, layout.code.first_line);
  result.line_table = ReadBytes(layout, ReadField(address, layout.code.line_table));
  return result;
}

uint32_t LineOf(const PythonFrame& frame, LineCursor& cursor) {
  const PythonInterpreter* python = SupportedPython();
  if (python == nullptr || python->is_finalizing() != 0) return 0;
  const PythonLayout& layout = python->layout;
  const auto code = reinterpret_cast<uintptr_t>(frame.code);
  return cursor.Seek(python->version, ReadBytes(layout, ReadField(code, layout.code.line_table)),
                     ReadField<uint32_t>(code, layout.code.first_line), frame.offset);
}

}  // namespace gputrace::interpose
