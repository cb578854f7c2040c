// Whether a process can be attached to, and the words for why not.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "absl/status/status.h"
#include "spdlog/fmt/fmt.h"
#include "tools/system/proc_files.h"

namespace gputrace {

// "cannot attach to pid N: REASON. Fix: REMEDY."
absl::Status Refusal(pid_t pid, std::string_view reason, std::string_view remedy = {});

// The remedy for most of what stands in the way of ptrace.
inline constexpr std::string_view kStartDormant =
    "start the job with LD_PRELOAD=$(gputrace lib) GPUTRACE_START=dormant";

// Refuses what no way of attaching can reach: a process that is gone, stopped or someone else's.
absl::Status CheckTarget(pid_t pid);

// Refuses what the library cannot be injected into.
absl::Status CheckInjectable(pid_t pid);

// Why ptrace, or /proc/PID/mem, failed with `error`.
absl::Status PtraceRefusal(pid_t pid, int error);

}  // namespace gputrace
