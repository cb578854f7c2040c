// Facts about what the CUDA driver and runtime hand out. A `status` is what the real call returned.
#pragma once

#include "interpose/facts/gpu_driver.h"
#include "interpose/log/recording.h"
#include "trace_format/gpu.h"

namespace gputrace::interpose {

using format::GpuKind;

inline constexpr uint64_t kCurrentDevice = UINT64_MAX;

struct GpuRequest {
  GpuKind kind = GpuKind::kPlain;
  uint64_t size = 0;
  uint64_t device = kCurrentDevice;
  uint64_t source = 0;
};

void RecordGpuAcquire(Call& call, uint64_t key, const GpuRequest& request);

// A block of PyTorch's cache, of which the card knows nothing.
void RecordTensor(Call& call, uint64_t address, uint64_t size, uint64_t device);
void RecordTensorRelease(Call& call, uint64_t address);

// A shortage of memory also gets the card's free space and the monitor's snapshot.
void RecordGpuRefusal(Call& call, int status, const GpuRequest& request = {});

// For a call that is recorded only when it fails, and when it first works again.
void RecordGpuFailureOnly(Call& call, int status);

// Before a context is made: the card as it was without us.
void BeforeContext();

// After a stream-ordered allocation, or a trim. A null `pool` is the device's current one.
void RecordPool(CUmemoryPool pool, uint64_t device);
void RecordTrim(CUmemoryPool pool);
void ForgetPool(CUmemoryPool pool);

// Allocations during a capture belong to a graph, and queries then could invalidate it.
void CountCapture(int change);
bool Capturing();

}  // namespace gputrace::interpose
