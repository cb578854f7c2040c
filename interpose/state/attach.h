// An image that records only while `gputrace attach` wants it to: one that began dormant, or into
// which the library was injected.
#pragma once

#include <atomic>

#include "interpose/system/files.h"
#include "trace_format/mailbox.h"

namespace gputrace::interpose {

// Set before any other thread can reach a hook, and cleared only when the image ends.
extern bool attachable;

enum class AttachState { kDormant, kSwitching, kArmed };
extern std::atomic<AttachState> attach_state;

// These change only while switching, or with one thread.
extern format::Mailbox* mailbox;
extern Path attach_order;  // "TOKEN:FOLDER" of the attach in force.

}  // namespace gputrace::interpose
