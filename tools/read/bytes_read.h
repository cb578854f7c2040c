// How far this process has come through its traces, for a progress bar.
#pragma once

#include <atomic>
#include <cstdint>

namespace gputrace {

// Readers add to it for each segment, never for each record.
inline std::atomic<uint64_t> trace_bytes_read;

}  // namespace gputrace
