// All that a look takes from the operating system, so that a copy can stand in for a process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/inspect/memory.h"
#include "tools/system/proc_files.h"

namespace gputrace::inspect {

// 0 for one that the interpreter lacks.
struct PythonSymbols {
  Address runtime = 0;
  Address version = 0;  // Since 3.11.
  Address type_type = 0;
  Address code_type = 0;
};

struct Target {
  std::unique_ptr<MemorySource> memory;
  std::vector<Region> regions;
  PythonSymbols symbols;
  // The text of a source file, or nothing if it may not be what the process compiled.
  std::function<std::string(const std::string& file)> source = [](const auto&) { return ""; };
  // Whether the process has done next to nothing since it was opened.
  std::function<bool()> has_rested = [] { return true; };
  std::vector<MappedRange> ranges;  // Of a live one.
};

// Fails as LookInside does.
absl::StatusOr<Target> OpenProcess(pid_t pid);
// The same for one that may have no Python.
absl::StatusOr<Target> OpenAnyProcess(pid_t pid);

}  // namespace gputrace::inspect
