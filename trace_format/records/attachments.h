// How `gputrace attach` begins and ends the tracing of a process. None of these may be thinned.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

enum class AttachWay : uint8_t {
  kArmed,     // The library was preloaded, and dormant.
  kInjected,  // The library was loaded into the running process.
  kFollowed,  // An attached process ran this program, which is traced from its start.
  kResumed,   // No attach: the image's last file was truncated, and this one begins anew.
};

// The first record of an image that is traced only for as long as an attach lasts. A forked child
// repeats its parent's. `driver_missed` says that the CUDA driver was loaded before the library.
struct Attach {
  AttachWay way = AttachWay::kArmed;
  uint64_t driver_missed = 0;
  GPUTRACE_RECORD(85, "attach", F(way) F(driver_missed))
};

// From a monitor: the attach is over, for every process of its place. From a process: it found that
// `gputrace attach` had died.
struct Disarm {
  GPUTRACE_RECORD(86, "disarm", )
};

// A mapping that was there before the attach.
struct InheritMapping {
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t traits = 0;
  std::string_view name;
  uint64_t device = 0;
  uint64_t inode = 0;
  GPUTRACE_RECORD(87, "inherit-mapping", F(start) F(size) F(traits) F(name) F(device) F(inode))
};

#undef F

using AttachmentRecords = std::tuple<Attach, Disarm, InheritMapping>;

}  // namespace gputrace::format
