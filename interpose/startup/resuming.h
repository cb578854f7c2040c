// Going on after the trace file was lost from under the process: see ResumeAfterLoss.
#pragma once

namespace gputrace::interpose {

void ResetResumingAfterFork();

}  // namespace gputrace::interpose
