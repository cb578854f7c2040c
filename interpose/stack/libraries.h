// Facts about what is loaded: libraries, and the Python interpreter among them.
#pragma once

#include <cstdint>
#include <span>

#include "interpose/loader/modules.h"
#include "interpose/log/recording.h"

namespace gputrace::interpose {

// At the start of an image. A forked child lists only what its stacks use, and what it loads.
void RecordLibraries(Recording& recording, bool forked);

// Those that scans have found since the last call.
void RecordNewLibraries(Recording& recording);

// Looks among the modules on the calling thread's stack for an interpreter that dlopen loaded, and
// returns whether that found one. Any other module may be only half loaded, or about to go.
bool NoticePython(Recording& recording, std::span<const uintptr_t> stack);

// Defines the module in this image's file if need be.
uint64_t ModuleId(Recording& recording, const Module& module);

// After a dlclose.
void ForgetUnloadedPython();

bool HasPython();

}  // namespace gputrace::interpose
