// Finds the interpreter, and accepts it only if it agrees with a known layout.
#include "interpose/stack/python_interpreter.h"

#include <atomic>
#include <cstdint>

#include "cpython/layouts.h"
#include "cpython/published.h"
#include "interpose/stack/python_frames.h"
#include "interpose/stack/python_objects.h"

namespace gputrace::interpose {
namespace {

enum class State { kEmpty, kInspecting, kRefused, kAccepted };

// The other two are written only by the thread that moved `state` to kInspecting.
constinit std::atomic<State> state{State::kEmpty};
constinit PythonRuntime runtime;
constinit PythonInterpreter interpreter{};

struct Symbols {
  uintptr_t get_version;
  uintptr_t version;    // Since 3.11.
  uintptr_t published;  // _PyRuntime starts with _Py_DebugOffsets since 3.13.
  uintptr_t evaluator;
  uintptr_t code_type;
  uintptr_t type_type;
  uintptr_t this_thread_state;
  uintptr_t is_finalizing;
  bool frames_hold_handles;  // Py_STACKREF_DEBUG: table indices in place of pointers.
};

Symbols FindSymbols(void* (*find_symbol)(const char*)) {
  const auto find = [&](const char* name) {
    return reinterpret_cast<uintptr_t>(find_symbol(name));
  };
  // PyPy gives its C API another prefix, so it ends here.
  const uintptr_t get_version = find("Py_GetVersion");
  if (get_version == 0) return {};
  const uintptr_t is_finalizing = find("Py_IsFinalizing");
  return {.get_version = get_version,
          .version = find("Py_Version"),
          .published = find("_PyRuntime"),
          .evaluator = find("_PyEval_EvalFrameDefault"),
          .code_type = find("PyCode_Type"),
          .type_type = find("PyType_Type"),
          .this_thread_state = find("PyGILState_GetThisThreadState"),
          .is_finalizing = is_finalizing != 0 ? is_finalizing : find("_Py_IsFinalizing"),
          .frames_hold_handles = find("_Py_stackref_get_object") != 0};
}

uint32_t TakeNumber(const char*& text) {
  uint32_t number = 0;
  for (; *text >= '0' && *text <= '9'; ++text) number = number * 10 + (*text - '0');
  return number;
}

// From a text such as "3.9.0rc1 (default, ...".
uint32_t ParseVersion(const char* text) {
  uint32_t version = 0;
  for (int shift = 24; shift > 0; shift -= 8) {
    version |= (TakeNumber(text) & 0xff) << shift;
    if (*text == '.') ++text;
  }
  const uint32_t level = *text == 'a'   ? kAlpha
                         : *text == 'b' ? kBeta
                         : *text == 'r' ? kCandidate
                                        : kFinal;
  while (*text >= 'a' && *text <= 'z') ++text;
  return version | level << 4 | (TakeNumber(text) & 0xf);
}

uint32_t ReadVersion(const Symbols& symbols) {
  if (symbols.version != 0) return ReadField<unsigned long>(symbols.version, 0);
  // This formats into a static buffer on every call, so only one thread gets here, once. Nothing
  // else tells a beta from a release before the interpreter is initialised.
  return ParseVersion(reinterpret_cast<const char* (*)()>(symbols.get_version)());
}

// Fills `runtime`, and `interpreter` too if it returns true. All that it reads is static data of
// the interpreter's module, valid before Py_Initialize.
bool Inspect(const Symbols& symbols) {
  runtime = {.support = PythonSupport::kUnknownVersion,
             .version = ReadVersion(symbols),
             .address = symbols.evaluator != 0 ? symbols.evaluator : symbols.get_version};
  const uint32_t major = runtime.version >> 24;
  const uint32_t minor = runtime.version >> 16 & 0xff;
  const uint32_t level = runtime.version >> 4 & 0xf;
  if (major != 3 || symbols.published == 0) return false;

  const bool publishes = minor >= kFirstMinorToPublish;
  if (publishes) {
    if (ReadField<uint64_t>(symbols.published, 0) != kPublishedCookie ||
        ReadField<uint64_t>(symbols.published, kPublishedVersion) != runtime.version) {
      return false;
    }
    runtime.free_threaded = ReadField<uint64_t>(symbols.published, kPublishedFreeThreaded) != 0;
  }

  const PythonLayout* layout = FindPythonLayout(minor, runtime.free_threaded);
  if (layout == nullptr || level < kCandidate || symbols.frames_hold_handles) return false;
  if (symbols.evaluator == 0 || symbols.code_type == 0 || symbols.type_type == 0 ||
      symbols.this_thread_state == 0 || symbols.is_finalizing == 0) {
    return false;
  }
  // Py_TRACE_REFS lengthens every object's header, and forks of CPython add to code objects.
  if (ReadField(symbols.code_type, layout->object.type) != symbols.type_type ||
      ReadField(symbols.code_type, layout->object.type_basic_size) != layout->code.basic_size) {
    return false;
  }

  interpreter = {.layout = *layout,
                 .version = runtime.version,
                 .code_type = symbols.code_type,
                 .this_thread_state = reinterpret_cast<void* (*)()>(symbols.this_thread_state),
                 .is_finalizing = reinterpret_cast<int (*)()>(symbols.is_finalizing)};
  if (publishes && !ApplyPublishedOffsets(OwnMemory(), symbols.published, interpreter.layout))
    return false;
  runtime.support = PythonSupport::kSupported;
  return true;
}

}  // namespace

PythonRuntime FindPython(void* (*find_symbol)(const char* name)) {
  State seen = state.load(std::memory_order_acquire);
  if (seen == State::kEmpty) {
    const Symbols symbols = FindSymbols(find_symbol);
    if (symbols.get_version == 0) return {};
    if (state.compare_exchange_strong(seen, State::kInspecting, std::memory_order_acquire)) {
      seen = Inspect(symbols) ? State::kAccepted : State::kRefused;
      state.store(seen, std::memory_order_release);
    }
  }
  // Waiting could deadlock a signal handler. The inspecting thread reports the find.
  return seen == State::kInspecting ? PythonRuntime{} : runtime;
}

void ForgetPython() { state.store(State::kEmpty, std::memory_order_release); }

const PythonInterpreter* SupportedPython() {
  return state.load(std::memory_order_acquire) == State::kAccepted ? &interpreter : nullptr;
}

[[gnu::hot]] bool PythonFinalizing() {
  const PythonInterpreter* python = SupportedPython();
  return python != nullptr && python->is_finalizing() != 0;
}

}  // namespace gputrace::interpose
