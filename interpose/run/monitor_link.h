// This process's side of the control page: starting the monitor, and asking it for a snapshot.
#pragma once

#include <optional>

#include "trace_format/control.h"
#include "trace_format/layout.h"
#include "trace_format/records/processes.h"

namespace gputrace::interpose {

// Maps the page of this image's place. For a process with one thread and signals blocked.
void JoinControl(const format::FileHeader& header);

// Maps the page that `gputrace attach` has made, and returns its lease, or null. It runs with fds
// of its own. Other threads may still be reading an earlier page, so each takes the last one's
// place.
const std::atomic<uint32_t>* JoinAttach(const format::FileHeader& header);

// Leaves a page of zeros in its place. Returns whether it could.
bool LeaveControl();

// Whether this process would start one, if the place had none.
bool CanStartMonitor();

// Tells the monitor of this process, and starts one if nobody has. The same conditions hold.
// Returns why there is none, if this process was the one to start it.
std::optional<format::Absence> EnsureMonitor();

// Returns when the monitor has taken its snapshot, or after a bounded wait. `flags` are a
// SnapshotRequest's.
void AwaitSnapshot(uint32_t flags = 0);

// Returns when the monitor has looked at this process's Python objects, or has found no need to.
// `flags` are a LookRequest's, whose longest wait counts from `since`.
void AwaitLook(uint32_t flags, uint64_t since);

// Under Yama a process has one slot, for who may read it besides its ancestors. This gives it to
// the monitor, unless the program has used it.
void LetMonitorRead();
void NoticeOwnPtracer();

// Before a GPU context is made. The job's first waits for a snapshot, to show what was there
// before.
void AwaitFirstLookAtCards();

// Wakes the monitor early, so that it sees a process end without delay.
void RingMonitor();

// Null if there is none. Use it under a MappedAccess. It may turn to zeros at any time.
format::ControlPage* Control();

// True for the first caller in the job, and for any if there is no page.
bool ClaimWarning();

}  // namespace gputrace::interpose
