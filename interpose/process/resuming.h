// Going on after the trace file was lost from under the process.
#pragma once

namespace gputrace::interpose {

// For a thread that got no lane. Marks the lost file, and if it was truncated begins another, as an
// attach would. Returns whether a lane may be had now.
bool ResumeAfterLoss();

void ResetResumingAfterFork();

}  // namespace gputrace::interpose
