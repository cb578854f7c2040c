// The page through which the traced processes of one run and place talk to its monitor. It is a
// file in the run's folder, and no part of the trace.
#pragma once

#include <fcntl.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "trace_format/budget.h"

namespace gputrace::format {

inline constexpr std::string_view kControlSuffix = ".control";

// Every process and monitor of a place holds this lock on that file, by an fd or by its mapping. So
// another container or host can tell whether anyone is left.
inline constexpr struct flock kPresence = {.l_type = F_RDLCK, .l_len = 1};

// This is in a run's folder while its files are being moved aside for the next run of that name.
inline constexpr const char* kMovingMark = ".moving";

// The gputrace command exports this, so that it is not traced when LD_PRELOAD is still set.
inline constexpr const char* kUntracedSymbol = "gputrace_untraced";

enum class MonitorState : uint32_t {
  kUnclaimed,  // The next process to start claims it.
  kClaimed,    // A monitor is starting or running.
  kDeclined,   // There will be none.
};

// What a thread that waits for a snapshot puts in the page, beside its pid.
struct SnapshotRequest {
  static constexpr uint32_t kPid = (1 << 24) - 1;
  static constexpr uint32_t kDiskFull = 1 << 24;
  static constexpr uint32_t kTraceback = 1 << 25;  // It is printing one. The id is the thread's.
};

// What a thread that waits for a look at its process's objects puts in the page.
struct LookRequest {
  static constexpr uint32_t kPid = (1 << 24) - 1;
  static constexpr uint32_t kAtExit = 1 << 24;   // Else a call was refused.
  static constexpr uint32_t kRefused = 1 << 25;  // Some call was, now or earlier.
  static constexpr uint32_t kTaken = 1 << 26;    // The monitor adds this as it begins.
  // In nanoseconds. The thread then goes on, whatever the look has come to.
  static constexpr uint64_t kLongestWait = 1'900'000'000;
};

struct ControlPage {
  std::atomic<MonitorState> state;
  // A futex. Processes add to it when they start, end, or post a request.
  std::atomic<uint32_t> doorbell;
  // Set by the first process to print a line about trouble, so that a job prints only one.
  std::atomic<uint32_t> warned;
  // Set by the first process to make a GPU context, which first has the monitor look at the cards.
  std::atomic<uint32_t> cards_seen;
  // When the monitor was claimed or last woke. Nobody waits for one that has been silent too long.
  std::atomic<uint64_t> heartbeat;
  // Futexes. A failing thread puts a SnapshotRequest in a free one, which the monitor clears.
  std::array<std::atomic<uint32_t>, 64> requests;
  // The thread id of `gputrace attach`, while processes should record. It is a robust futex, so the
  // kernel changes it if that command dies.
  std::atomic<uint32_t> lease;
  SizeBudget size;
  // Futexes, each with a LookRequest or 0. The monitor clears one to let its thread go on.
  std::array<std::atomic<uint32_t>, 64> looks;
  // Its pid. Under Yama it needs each process's leave to read that.
  std::atomic<uint32_t> monitor;
};

// What `lease` becomes when an attach ends in good order. It is no thread's id.
inline constexpr uint32_t kLeaseEnded = 0x3fffffff;

inline constexpr uint64_t kMonitorSilence = 5'000'000'000;

}  // namespace gputrace::format
