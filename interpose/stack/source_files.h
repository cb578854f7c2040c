// What the user's Python files were when the interpreter loaded them, so that a report never quotes
// a later version. Packages and the standard library are not quoted, and cost nothing here.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// As in format::Code. Both are 0 if the load was not seen.
struct SourceIdentity {
  uint64_t stamp = 0;
  uint64_t sum = 0;
};

// For every file that the program has opened for reading.
void NoticeSourceFile(Recording& recording, int fd, std::string_view path);

// `file` is a code object's.
SourceIdentity IdentityOfSource(std::string_view file);

}  // namespace gputrace::interpose
