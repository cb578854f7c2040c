// What C and C++ objects tell of themselves, with no headers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/inspect/memory.h"

namespace gputrace::inspect {

// The usable size of a small block of glibc's malloc, or 0 if that does not look like one.
uint64_t MallocSize(Memory& memory, Address block);

// The mangled names of the class with that vtable, of its first base, and so on. Empty if it is no
// vtable.
std::vector<std::string> ClassNames(Memory& memory, Address vtable);

}  // namespace gputrace::inspect
