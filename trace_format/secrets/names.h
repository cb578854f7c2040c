// Names that a job passes to calls are kept, but for the two ways in which one holds a credential.
#pragma once

#include "trace_format/secrets/words.h"

namespace gputrace::format::secrets {

// A whole command line is often given by mistake where a program's path belongs. This is where the
// path ends in that case, and otherwise its size.
inline size_t EndOfProgram(std::string_view path) {
  const size_t sign = std::min(path.find_first_of(" \t\r\n="), path.find("://"));
  return sign == kNowhere ? path.size() : sign + 1;
}

void AppendProgram(auto& out, std::string_view path) {
  out << Take(path, EndOfProgram(path));
  if (!path.empty()) out << kMask;
}

// Passes all of `name` to `visit`, in pieces, and says of each whether it is the rest of a URL.
void SplitAtUrls(std::string_view name, auto visit) {
  while (!name.empty()) {
    visit(Take(name, std::min(name.find("://"), name.size()) + 3), false);
    const std::string_view rest = Take(name, name.find_first_of(kBlanks));
    if (!rest.empty()) visit(rest, true);
  }
}

void AppendWithoutUrls(auto& out, std::string_view name) {
  SplitAtUrls(name, [&](std::string_view piece, bool url) { out << (url ? kMask : piece); });
}

}  // namespace gputrace::format::secrets
