// Prints one row of the layout table as C assertions, to compile against an interpreter's headers.
// Usage: print_python_layout MINOR FREE_THREADED
#include <cstdio>
#include <cstdlib>
#include <string>

#include "cpython/heap_layouts.h"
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

void Body(const std::string& type, const std::string& name, BodyOffset offset) {
  Equal("offsetof(" + type + ", " + name + ") - sizeof(PyObject)", static_cast<unsigned>(offset));
}

void PrintTypes(const PythonHeapLayout& layout) {
  const std::string type = "PyTypeObject";
  Body(type, "tp_name", python_body::kTypeName);
  Body(type, "tp_basicsize", python_body::kTypeBasicSize);
  Body(type, "tp_itemsize", python_body::kTypeItemSize);
  Body(type, "tp_flags", python_body::kTypeFlags);
  Body(type, "tp_weaklistoffset", python_body::kTypeWeakListOffset);
  Body(type, "tp_members", python_body::kTypeMembers);
  Body(type, "tp_base", python_body::kTypeBase);
  Body(type, "tp_dict", python_body::kTypeDict);
  Body(type, "tp_dictoffset", python_body::kTypeDictOffset);
  Body(type, "tp_bases", python_body::kTypeBases);
  Body(type, "tp_mro", python_body::kTypeOrder);
  Body(type, "tp_subclasses", python_body::kTypeSubclasses);
  Body("PyHeapTypeObject", "ht_qualname", layout.type_qualified_name);
  Equal("offsetof(PyHeapTypeObject, ht_cached_keys) - offsetof(PyHeapTypeObject, ht_qualname)", 8);
  Equal("Py_TPFLAGS_HEAPTYPE", kTypeOnHeap);
  Equal("Py_TPFLAGS_READY", kTypeReady);
  Equal("Py_TPFLAGS_HAVE_GC", kTypeCollected);
  Equal("Py_TPFLAGS_LONG_SUBCLASS", kTypeOfInts);
  Equal("Py_TPFLAGS_UNICODE_SUBCLASS", kTypeOfStrs);
  Equal("Py_TPFLAGS_DICT_SUBCLASS", kTypeOfDicts);
  Equal("Py_TPFLAGS_TYPE_SUBCLASS >> 1", kTypeOfTypes >> 1);
  if (layout.minor >= 11) Equal("Py_TPFLAGS_MANAGED_DICT", kTypeManagedDict);
  if (layout.minor >= 12) Equal("Py_TPFLAGS_MANAGED_WEAKREF", kTypeManagedWeakList);
  if (layout.minor >= 13) Equal("Py_TPFLAGS_INLINE_VALUES", kTypeInlineValues);
  Field("PyMemberDef", "type", kMemberType);
  Field("PyMemberDef", "offset", kMemberOffset);
  Equal("sizeof(PyMemberDef)", kMemberSize);
  Equal("T_OBJECT", kMemberObject);
  Equal("T_OBJECT_EX", kMemberObjectOrError);
}

void PrintContainers(const PythonHeapLayout& layout) {
  Body("PyListObject", "ob_item", python_body::kListItems);
  Body("PyListObject", "allocated", python_body::kListAllocated);
  Body("PyTupleObject", "ob_item", layout.tuple_items);
  Body("PyDictObject", "ma_used", python_body::kDictUsed);
  Body("PyDictObject", "ma_keys", python_body::kDictKeys);
  Body("PyDictObject", "ma_values", python_body::kDictValues);
  Body("PySetObject", "used", python_body::kSetUsed);
  Body("PySetObject", "mask", python_body::kSetMask);
  Body("PySetObject", "table", python_body::kSetTable);
  Body("PyCellObject", "ob_ref", python_body::kCellContents);
  Body("PyByteArrayObject", "ob_alloc", python_body::kByteArrayAllocated);
  Body("PyByteArrayObject", "ob_bytes", python_body::kByteArrayBytes);
  Body("PyMemoryViewObject", "view.len", python_body::kMemoryViewLength);
  Body("PyLongObject", layout.minor >= 12 ? "long_value.ob_digit" : "ob_digit",
       python_body::kIntDigits);
  Equal("PyLong_SHIFT", kIntDigitBits);
  if (layout.minor >= 12) Equal("_PyLong_NON_SIZE_BITS", kIntSignBits);
  // Until 3.11 the keys of a dict are in no installed header.
  if (layout.minor < 11) return;
  Field("PyDictKeysObject", "dk_log2_size", kDictTableSize);
  Field("PyDictKeysObject", "dk_log2_index_bytes", kDictIndexBytes);
  Field("PyDictKeysObject", "dk_kind", kDictKind);
  Field("PyDictKeysObject", "dk_nentries", layout.dict.entry_count);
  Field("PyDictKeysObject", "dk_indices", layout.dict.indices);
  Field("PyDictValues", "values", layout.dict.values);
  if (layout.minor >= 13) Field("PyDictValues", "valid", kInlineValuesValid);
  // 3.12 has this only in a function that needs a real object.
  if (layout.minor != 12) Equal("-MANAGED_DICT_OFFSET", -layout.dict.managed_dict);
}

void PrintVariables(const PythonHeapLayout& layout) {
  const PythonVariablesLayout& at = layout.variables;
  Body("PyFunctionObject", "func_code", layout.function.code);
  Body("PyFunctionObject", "func_globals", layout.function.globals);
  Body("PyFunctionObject", "func_defaults", layout.function.defaults);
  Body("PyFunctionObject", "func_kwdefaults", layout.function.keyword_defaults);
  Body("PyFunctionObject", "func_closure", layout.function.closure);
  Body("PyFunctionObject", "func_qualname", layout.function.name);
  Field("PyCodeObject", "co_argcount", at.argument_count);
  Field("PyCodeObject", "co_stacksize", at.stack_size);
  const std::string frame = layout.minor < 11 ? "PyFrameObject" : "_PyInterpreterFrame";
  Field(frame, "f_globals", at.globals);
  Field(frame, "f_locals", at.locals_dict);
  if (layout.minor < 11) {
    Field("PyCodeObject", "co_varnames", at.names);
    Field("PyCodeObject", "co_cellvars", at.cell_names);
    Field("PyCodeObject", "co_freevars", at.free_names);
    Field(frame, "f_localsplus", at.slots);
    Field(frame, layout.minor == 10 ? "f_stackdepth" : "f_stacktop", at.stack_top);
    return Field("PyGenObject", "gi_frame", at.generator_frame);
  }
  Field("PyCodeObject", "co_localsplusnames", at.names);
  Field(frame, "localsplus", at.slots);
  Field(frame, layout.minor == 11 ? "f_func" : "f_funcobj", at.function);
  Field(frame, layout.minor >= 14 ? "stackpointer" : "stacktop", at.stack_top);
  Body("PyFrameObject", "f_back", python_body::kFrameObjectBack);
  Body("PyFrameObject", "f_frame", python_body::kFrameObjectFrame);
  Field("PyGenObject", "gi_iframe", at.generator_frame);
  Field("PyGenObject", "gi_frame_state", at.generator_state);
  Equal("FRAME_OWNED_BY_FRAME_OBJECT", kFrameOwnedByFrameObject);
  Equal("FRAME_EXECUTING", 0);
}

void PrintExceptions(const PythonHeapLayout& layout) {
  const std::string type = "PyBaseExceptionObject";
  const auto traceback = static_cast<unsigned>(python_body::kExceptionTraceback);
  const unsigned first = traceback + (layout.minor >= 11 ? 8 : 0);
  Body(type, "args", python_body::kExceptionArguments);
  Body(type, "traceback", static_cast<BodyOffset>(first));
  Body(type, "context", static_cast<BodyOffset>(first + 8));
  Body(type, "cause", static_cast<BodyOffset>(first + 16));
  Body("PyTracebackObject", "tb_next", python_body::kTracebackNext);
  Body("PyTracebackObject", "tb_frame", python_body::kTracebackFrame);
  Body("PyTracebackObject", "tb_lasti", python_body::kTracebackInstruction);
  Body("PyCFunctionObject", "m_ml", python_body::kMethodDefinition);
  Body("PyCFunctionObject", "m_self", python_body::kMethodSelf);
  Field("PyMethodDef", "ml_name", 0);
  Field("_PyErr_StackItem", "exc_value", layout.minor >= 11 ? 0 : 8);
  if (layout.minor < 11) Field("PyThreadState", "exc_info", kExceptionStateBefore311);
}

void PrintRuntime(const PythonHeapLayout& layout) {
  const PythonRuntimeLayout& at = layout.runtime;
  Field("PyThreadState", "next", kNextThread);
  Equal(
      "offsetof(_PyRuntimeState, interpreters.main) - offsetof(_PyRuntimeState, interpreters.head)",
      8);
  if (layout.free_threaded) {
    Field("PyObject", "ob_ref_local", kLocalReferences);
    Field("PyObject", "ob_ref_shared", kSharedReferences);
    Equal("_Py_REF_SHARED_SHIFT", kSharedReferencesShift);
  } else {
    Equal("sizeof(PyGC_Head)", kCollectorLinksSize);
    Equal("NUM_GENERATIONS + 1", kCollectorLists);
    Equal("offsetof(struct _gc_runtime_state, permanent_generation) < " +
              std::to_string(kCollectorListsWithin),
          1);
  }
  if (layout.minor >= 13) {
    const std::string type = "_Py_DebugOffsets";
    Field(type, "runtime_state.interpreters_head", at.interpreters);
    Field(type, "interpreter_state.threads_head", at.threads);
    Field(type, "interpreter_state.imports_modules", at.modules);
    Field(type, "interpreter_state.gc", at.collector);
    return Field(type, "thread_state.thread_id", at.thread_id);
  }
  Field("_PyRuntimeState", "interpreters.head", at.interpreters);
  Field("PyInterpreterState", layout.minor >= 11 ? "threads.head" : "tstate_head", at.threads);
  Field("PyInterpreterState", layout.minor >= 12 ? "imports.modules" : "modules", at.modules);
  Field(layout.minor == 8 ? "_PyRuntimeState" : "PyInterpreterState", "gc", at.collector);
  Field("PyThreadState", "thread_id", at.thread_id);
}

int Main(int argc, char** argv) {
  const PythonLayout* layout =
      argc == 3 ? FindPythonLayout(std::atoi(argv[1]), std::atoi(argv[2]) != 0) : nullptr;
  if (layout == nullptr) return 1;
  PrintObjects(*layout);
  PrintCode(*layout);
  PrintFrames(*layout);
  if (layout->minor >= 13) PrintPublished(*layout);
  const PythonHeapLayout& heap = *FindPythonHeapLayout(layout->minor, layout->free_threaded);
  PrintTypes(heap);
  PrintContainers(heap);
  PrintVariables(heap);
  PrintExceptions(heap);
  PrintRuntime(heap);
  return 0;
}

}  // namespace
}  // namespace gputrace::interpose

int main(int argc, char** argv) { return gputrace::interpose::Main(argc, argv); }
