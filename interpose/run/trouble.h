// The one line that the library prints when it is itself in trouble.
#pragma once

#include <initializer_list>
#include <string_view>

namespace gputrace::interpose {

// Notes which file stderr is. A program may close it, and give its number to a file of its own.
void RememberStderr();

// Prints "gputrace: PARTS: ERROR. The job goes on.", unless the job has printed such a line.
void Complain(std::initializer_list<std::string_view> parts, int error = 0);

}  // namespace gputrace::interpose
