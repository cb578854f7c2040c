// The command's mapping of a control page. Anyone may truncate its file, and a copy-on-write file
// system may have no room for a store, and neither may end the command with SIGBUS.
#pragma once

#include <csignal>

#include "tools/system/file.h"
#include "trace_format/control.h"

namespace gputrace {

// Null with errno set, if it cannot. The page stays mapped, and may turn to zeros at any time. A
// thread must not use it with SIGBUS blocked.
format::ControlPage* MapControlPage(const File& file);

// For a SIGBUS handler that takes the place of the one which that installs. Returns whether the
// fault was in the page, whose access can then be made again.
bool MendControlPage(const siginfo_t& info);

}  // namespace gputrace
