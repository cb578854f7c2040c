// The command's `System`, for the code in trace_format/ that it shares with the library.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>

namespace gputrace {

struct SystemCalls {
  static long Call(long number, auto... arguments) {
    const long result = syscall(number, arguments...);
    return result < 0 ? -errno : result;
  }
  static std::string_view Setting(const char* name) {
    const char* value = getenv(name);
    return value == nullptr ? "" : value;
  }
};

}  // namespace gputrace
