// Arming and disarming an attachable image. Whichever thread first notices a change carries it out.
#pragma once

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// Decides at the image's start whether it is attachable, and if so makes it dormant.
bool StartDormant();

// For a forked child, with one thread. Returns whether it should go on recording.
bool ResumeAfterFork();
// For such a child, if its file could not be made.
void FallAsleep();

// Arms or disarms the image if that is due. Not for a vfork child.
Role FindAttachedRole();

bool Armed();

// A file that takes the place of a truncated one begins in mid-life too, as do those of its forks.
void NoteResumed();
bool HasResumed();

// The first record of such a file, or of an attached image's.
void RecordAttach(Recording& recording);

}  // namespace gputrace::interpose
