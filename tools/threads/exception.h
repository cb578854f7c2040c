// Reads the exception that a Python thread is printing, or that has ended its program.
#pragma once

#include <optional>

#include "tools/ledger/stall.h"
#include "tools/threads/remote.h"

namespace gputrace::inspect {

// Whether it may have one that nothing caught. This takes a few reads.
bool HasLastException(Remote& remote);

// All but its time, with its message masked. The thread must be waiting.
std::optional<Raised> ReadException(Remote& remote, pid_t thread, StackTable& table);

}  // namespace gputrace::inspect
