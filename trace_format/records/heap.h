// The sampled heap. A sampled block is an Acquire and a Release of the resource "heap", with its
// true `size`, and the sampling interval in `traits`.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

inline constexpr std::string_view kHeap = "heap";

// Where the process's malloc is, as seen from the hooks.
enum class HeapRoute : uint8_t {
  kBehind,      // The hooks come first, and call it.
  kRedirected,  // It comes first, and its callers were pointed at the hooks.
  kAhead,       // It comes first. The hooks see only what it passes on.
  kExecutable,  // Likewise, and it is part of the program.
  kSanitizer,   // It is a sanitizer's, which the hooks leave alone.
};

// Once for each image. A forked child's is its parent's.
struct HeapSampler {
  uint64_t interval = 0;  // The mean number of bytes between samples; 0 if sampling is off.
  HeapRoute route = HeapRoute::kBehind;
  std::string_view allocator;  // The file that defines malloc.
  GPUTRACE_RECORD(40, "heap-sampler", F(interval) F(route) F(allocator))
};

// The estimate of all that is in use.
struct HeapLevel {
  uint64_t bytes = 0;
  uint64_t dropped = 0;  // Samples so far that there was no room to remember.
  GPUTRACE_RECORD(41, "heap-level", F(bytes) F(dropped))
};

// A realloc failed, so the block that it has just released is still held.
struct HeapKept {
  uint64_t address = 0;
  GPUTRACE_RECORD(42, "heap-kept", F(address))
};

// An exported function that some frame lies in, for a module whose file may be gone by the time of
// the report.
struct Export {
  uint64_t module = 0;
  uint64_t start = 0;
  uint64_t size = 0;
  std::string_view name;
  GPUTRACE_RECORD(43, "export", F(module) F(start) F(size) F(name))
};

#undef F

using HeapRecords = std::tuple<HeapSampler, HeapLevel, HeapKept, Export>;

}  // namespace gputrace::format
