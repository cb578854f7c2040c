// Beginning to trace a process image.
#pragma once

#include "trace_format/layout.h"

namespace gputrace::interpose {

enum class Birth {
  kFirst,
  kForked,
  kFollowed,  // An attached process ran this program.
  kMidLife,
  kResumed,  // Its last file was truncated.
};

format::FileHeader DescribeImage();

// Makes the image's file in RunFolder(), and writes what it begins with. Returns 0 or -errno. The
// last three sorts of birth run with fds of their own, and leave MarkTraced to the caller.
long BeginFile(const format::FileHeader& header, Birth birth);
void MarkTraced();

}  // namespace gputrace::interpose
