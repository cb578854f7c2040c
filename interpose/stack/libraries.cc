#include "interpose/stack/libraries.h"

#include "interpose/loader/symbols.h"
#include "interpose/run/monitor_link.h"
#include "interpose/run/trouble.h"
#include "interpose/stack/python_frames.h"

namespace gputrace::interpose {
namespace {

std::array<std::atomic<uint32_t>, kMaxModules> defined_in;  // An image's generation.
std::array<std::atomic<bool>, kMaxModules> without_python;
std::atomic<size_t> listed;
std::atomic<uintptr_t> python_address;

void RecordPython(Recording& recording) {
  const PythonRuntime python = FindPython(FindAnywhere);
  if (python.support == PythonSupport::kAbsent) return;
  const bool supported = python.support == PythonSupport::kSupported;
  const Module* module = FindKnownModule(python.address);
  recording.Write(format::Python{python.version, supported,
                                 module == nullptr ? 0 : ModuleId(recording, *module)});
  python_address.store(python.address);
  if (!supported) Complain({"no Python stacks: this interpreter is not CPython 3.8 to 3.14"});
}

}  // namespace

bool HasPython() { return python_address.load() != 0; }

uint64_t ModuleId(Recording& recording, const Module& module) {
  const size_t index = &module - KnownModules().data();
  const uint32_t generation = image_generation;  // A signal handler may fork at any point.
  if (defined_in[index].load(std::memory_order_acquire) == generation) return index + 1;
  const auto target = std::span(recording.scratch().bytes);
  const long size = Sys(SYS_readlinkat, AT_FDCWD, module.path.data(), target.data(), target.size());
  if (!recording.Write(format::Module{index + 1,
                                      module.path,
                                      {module.build_id},
                                      {target.data(), size > 0 ? static_cast<size_t>(size) : 0}})) {
    return 0;
  }
  defined_in[index].store(generation, std::memory_order_release);
  return index + 1;
}

void RecordLibraries(Recording& recording, bool forked) {
  if (forked) {
    if (python_address.load() != 0) RecordPython(recording);
    return;
  }
  ScanModules();
  RecordNewLibraries(recording);
  RecordPython(recording);
}

void RecordNewLibraries(Recording& recording) {
  const auto modules = KnownModules();
  size_t from = listed.load(std::memory_order_relaxed);
  if (from >= modules.size() || !listed.compare_exchange_strong(from, modules.size())) return;
  for (const Module& module : modules.subspan(from)) ModuleId(recording, module);
}

bool NoticePython(Recording& recording, std::span<const uintptr_t> stack) {
  if (python_address.load() != 0) return false;
  for (const uintptr_t address : stack) {
    const Module* module = FindKnownModule(address);
    if (module == nullptr) continue;
    std::atomic<bool>& ruled_out = without_python[module - KnownModules().data()];
    if (ruled_out.load()) continue;
    if (FindInModule("Py_GetVersion", module->bias) != nullptr) {
      RecordPython(recording);
      LetMonitorRead();
      return python_address.load() != 0;
    }
    ruled_out.store(true);
  }
  return false;
}

void ForgetUnloadedPython() {
  if (python_address.load() == 0 || FindKnownModule(python_address.load()) != nullptr) return;
  ForgetPython();
  python_address.store(0);
}

}  // namespace gputrace::interpose
