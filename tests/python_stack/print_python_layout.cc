// Prints one row of the layout table as C assertions, to compile against an interpreter's headers.
// Usage: print_python_layout MINOR FREE_THREADED
#include <cstdio>
#include <cstdlib>
#include <string>

#include "cpython/layouts.h"

namespace gputrace::interpose {
namespace {

void Equal(const std::string& expression, unsigned value) {
  std::printf("EXPECT(%s, %u);\n", expression.c_str(), value);
}

void Field(const std::string& type, const std::string& name, FieldOffset offset) {
  Equal("offsetof(" + type + ", " + name + ")", offset);
}

void PrintObjects(const PythonLayout& layout) {
  Field("PyObject", "ob_type", layout.object.type);
  Field("PyVarObject", "ob_size", layout.object.size);
  Field("PyASCIIObject", "length", layout.object.size);
  Field("PyASCIIObject", "hash", layout.object.hash);
  Field("PyBytesObject", "ob_shash", layout.object.hash);
  Field("PyBytesObject", "ob_sval", layout.object.bytes_data);
  Field("PyTypeObject", "tp_basicsize", layout.object.type_basic_size);
  Field("PyASCIIObject", "state", layout.str.state);
  Equal("STATE_BITS(kind, 7)", 7 << layout.str.kind_shift);
  Equal("STATE_BITS(compact, 1)", 8 << layout.str.kind_shift);
  Equal("STATE_BITS(ascii, 1)", 16 << layout.str.kind_shift);
  Equal("sizeof(PyASCIIObject)", layout.str.ascii_data);
  Equal("sizeof(PyCompactUnicodeObject)", layout.str.compact_data);
  Field("PyUnicodeObject", "data", layout.str.compact_data);
}

void PrintCode(const PythonLayout& layout) {
  const std::string type = "PyCodeObject";
  const PythonCodeLayout& code = layout.code;
  Equal("CO_NEWLOCALS", kCodeNewLocals);
  Field(type, "co_flags", code.flags);
  Field(type, "co_firstlineno", code.first_line);
  Field(type, "co_filename", code.file);
  Field(type, layout.minor >= 11 ? "co_qualname" : "co_name", code.function);
  Field(type, layout.minor >= 10 ? "co_linetable" : "co_lnotab", code.line_table);
  if (layout.minor < 11) return Equal("sizeof(PyCodeObject)", code.basic_size);
  Field(type, "co_code_adaptive", code.basic_size);
  Field(type, "co_code_adaptive", code.bytecode);
  Field(type, "_co_firsttraceable", code.first_traceable);
  if (layout.minor >= 12) Field(type, "co_version", code.serial);
  if (layout.minor >= 14 && layout.free_threaded) {
    Field(type, "co_tlbc", code.thread_bytecodes);
    Field("_PyCodeArray", "size", 0);
    Field("_PyCodeArray", "entries", kThreadBytecodesEntries);
    Field("_PyInterpreterFrame", "tlbc_index", layout.frame.thread_bytecode_index);
  }
}

void PrintFrames(const PythonLayout& layout) {
  const PythonFrameLayout& frame = layout.frame;
  if (layout.minor < 11) {
    Field("PyThreadState", "frame", layout.thread.frame);
    Field("PyFrameObject", "f_back", frame.previous);
    Field("PyFrameObject", "f_code", frame.code);
    Field("PyFrameObject", "f_lasti", frame.instruction);
    return;
  }
  const std::string type = "_PyInterpreterFrame";
  const bool cframe = layout.minor < 13;
  Field("PyThreadState", cframe ? "cframe" : "current_frame", layout.thread.frame);
  if (cframe) Field("_PyCFrame", "current_frame", layout.thread.cframe_frame);
  Field("PyThreadState", "datastack_chunk", layout.thread.chunk);
  Field("PyThreadState", "datastack_top", layout.thread.chunk_top);
  Field("PyThreadState", "exc_info", layout.thread.exception_state);
  Field("_PyErr_StackItem", "previous_item", kExceptionStatePrevious);
  Equal("offsetof(PyGenObject, gi_iframe) - offsetof(PyGenObject, gi_exc_state)",
        kExceptionStateToFrame);
  Field(type, "previous", frame.previous);
  Field(type, cframe ? "f_code" : "f_executable", frame.code);
  Field(type, cframe ? "prev_instr" : "instr_ptr", frame.instruction);
  Field(type, "owner", frame.owner);
  Equal("FRAME_OWNED_BY_GENERATOR", kFrameOwnedByGenerator);
  if (layout.minor == 11) return Field(type, "is_entry", frame.is_entry);
  Equal(layout.minor >= 14 ? "FRAME_OWNED_BY_INTERPRETER" : "FRAME_OWNED_BY_CSTACK",
        kFrameOwnedByEvaluator);
}

void PrintPublished(const PythonLayout& layout) {
  const std::string type = "_Py_DebugOffsets";
  const PythonPublishedLayout& at = layout.published;
  Field("_PyRuntimeState", "debug_offsets", 0);
  Field(type, "version", kPublishedVersion);
  Field(type, "free_threaded", kPublishedFreeThreaded);
  Field(type, "thread_state.current_frame", at.thread_frame);
  Field(type, "interpreter_frame.previous", at.frame_previous);
  Field(type, "interpreter_frame.executable", at.frame_code);
  Field(type, "interpreter_frame.instr_ptr", at.frame_instruction);
  Field(type, "interpreter_frame.owner", at.frame_owner);
  if (layout.minor >= 14) {
    Field(type, "interpreter_frame.tlbc_index", at.frame_thread_bytecode_index);
  }
  Field(type, "code_object.filename", at.code_file);
  Field(type, "code_object.qualname", at.code_function);
  Field(type, "code_object.linetable", at.code_line_table);
  Field(type, "code_object.firstlineno", at.code_first_line);
  Field(type, "code_object.co_code_adaptive", at.code_bytecode);
  Field(type, "bytes_object.ob_sval", at.bytes_data);
  Field(type, "unicode_object.state", at.str_state);
  Field(type, "unicode_object.asciiobject_size", at.str_ascii_data);
}

int Main(int argc, char** argv) {
  const PythonLayout* layout =
      argc == 3 ? FindPythonLayout(std::atoi(argv[1]), std::atoi(argv[2]) != 0) : nullptr;
  if (layout == nullptr) return 1;
  PrintObjects(*layout);
  PrintCode(*layout);
  PrintFrames(*layout);
  if (layout->minor >= 13) PrintPublished(*layout);
  return 0;
}

}  // namespace
}  // namespace gputrace::interpose

int main(int argc, char** argv) { return gputrace::interpose::Main(argc, argv); }
