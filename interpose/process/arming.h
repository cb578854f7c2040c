// An image that records only while `gputrace attach` wants it to: one that began dormant, or into
// which the library was injected. Whichever thread first notices a change carries it out.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/process/image.h"

namespace gputrace::interpose {

class Recording;

// Set before any other thread can reach a hook, and cleared only when the image ends.
extern bool attachable;

// Decides that at the image's start, and if so makes it dormant.
bool StartDormant();

// For a forked child, with one thread. Returns whether it should go on recording.
bool ResumeAfterFork();
// For such a child, if its file could not be made.
void FallAsleep();

// Arms or disarms the image if that is due. Not for a vfork child.
Role FindAttachedRole();

bool Armed();

// "TOKEN:FOLDER" of the attach in force.
std::string_view CurrentOrder();

// A file that takes the place of a truncated one begins in mid-life too, as do those of its forks.
void NoteResumed();
bool HasResumed();

// Lets no further attach in.
void CloseMailbox();

// The first record of such a file, or of an attached image's.
void RecordAttach(Recording& recording);

// Keeps the log from being closed or replaced. Only an attachable image ever does either.
class LogUse {
 public:
  LogUse() = default;
  ~LogUse() {
    if (counted_) Leave();
  }
  LogUse(const LogUse&) = delete;
  LogUse& operator=(const LogUse&) = delete;

  // For a thread that has found itself traced. False if that has just ended.
  bool Begin() {
    counted_ = attachable;
    return !counted_ || Enter();
  }

 private:
  static bool Enter();
  static void Leave();

  bool counted_ = false;
};

}  // namespace gputrace::interpose
