// Signs that the program is failing: a traceback on stderr, and a signal that it raises on itself.
#pragma once

#include <string_view>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// After `text` has gone to stderr. If it begins a traceback, the monitor reads the exception while
// the thread still has it.
void NoticeTraceback(std::string_view text);

// Before the real call. It does nothing for a signal that is no crash.
void RecordFatal(Call& call, int signal);

}  // namespace gputrace::interpose
