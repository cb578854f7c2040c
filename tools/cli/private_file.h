// A file for a command's output, which holds what the trace does and so is as private.
#pragma once

#include <string>

#include "tools/system/file.h"

namespace gputrace {

// Empties or creates the file that `path` leads to. A pipe, a device, and what /dev/stdout or
// /dev/fd/N stands for are written as they are. After a failure, errno says why.
File OpenPrivately(const std::string& path);

}  // namespace gputrace
