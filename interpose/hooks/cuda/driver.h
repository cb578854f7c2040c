// Rows of the driver's functions, and the ways of tracing that its families share.
#pragma once

// The headers show the signatures of earlier releases only to those who define this.
#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>
#include <cudaTypedefs.h>
#undef __CUDA_API_VERSION_INTERNAL

#include "interpose/facts/gpu.h"
#include "interpose/facts/handles.h"
#include "interpose/hooks/wrapped.h"

namespace gputrace::interpose {

// Records what a call that leaves its result in `*out` did, and returns its status.
template <typename Status, typename Handle>
Status Acquired(Call& call, Status status, Handle* out, const GpuRequest& request) {
  if (status != 0) {
    RecordGpuRefusal(call, status, request);
  } else if (KeyOf(*out) != 0) {
    RecordGpuAcquire(call, KeyOf(*out), request);
  }
  return status;
}

template <GpuKind kKind>
inline constexpr auto kAllocate = [](Call& call, auto real, auto* out, size_t size, auto...) {
  return Acquired(call, real(), out, {kKind, size});
};

inline constexpr auto kMake = OnlyRecords{
    [](Call& call, auto real, auto* out, auto...) { return Acquired(call, real(), out, {}); }};

inline constexpr auto kRelease = OnlyRecords{[](Call& call, auto real, auto handle, auto...) {
  if (KeyOf(handle) != 0) RecordHandleRelease(call, KeyOf(handle));
  return real();
}};

inline constexpr auto kFailureOnly = OnlyRecords{[](Call& call, auto real, auto...) {
  const auto status = real();
  RecordGpuFailureOnly(call, status);
  return status;
}};

// Puts our wrapper in place of what a look-up by `name` found, if its signature is one that we
// know. `version` is the one asked for, or 0 if that is not known.
void WrapLookedUp(const char* name, void** function, int version);

}  // namespace gputrace::interpose

// `name` at `version`, which the library exports as `name``suffix`. cuda.h defines many names as
// macros, so each is pasted or quoted here, before it can expand.
#define DRIVER_AS(text, symbol, version, resource, Pointer, trace)                  \
  WRAP(text, symbol, version, resource, Pointer, trace, CUDA_ERROR_NOT_INITIALIZED) \
  EXPORT_UNVERSIONED(symbol)
#define DRIVER(name, suffix, version, resource, trace) \
  DRIVER_AS(#name, name##suffix, version, resource, PFN_##name##_v##version, trace)

// With its twin for per-thread default streams, which look-ups reach through the first row.
#define DRIVER_AND_PTSZ(name, suffix, version, resource, trace)                     \
  DRIVER_AS(#name, name##suffix, version, resource, PFN_##name##_v##version, trace) \
  DRIVER_AS(#name, name##suffix##_ptsz, 0, resource, PFN_##name##_v##version, trace)
