// This process's side of its mailbox.
#pragma once

#include "trace_format/mailbox.h"

namespace gputrace::interpose {

// Null if the kernel gives none. A forked child passes its parent's, whose place the new one takes.
format::Mailbox* OpenMailbox(format::Mailbox* inherited);

}  // namespace gputrace::interpose
