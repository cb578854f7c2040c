// Turns the calling thread's stacks into one id, defining in the trace whatever is new.
#pragma once

#include <cstdint>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// Captured once for a recording. 0 if the definitions could not be written. Never ask for it while
// unmapping.
uint64_t StackOf(Recording& recording);

}  // namespace gputrace::interpose
