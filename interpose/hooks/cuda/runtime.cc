// The CUDA runtime, where a program links it dynamically. The driver is the one ledger: a runtime
// call labels the driver's records beneath it, and stands in for them when there are none.
#include <cuda_runtime_api.h>

#include "interpose/hooks/cuda/driver.h"

namespace gputrace::interpose {
namespace {

using format::kCudaCall;
using format::kEvent;
using format::kGpuMemory;
using format::kPinnedMemory;
using format::kStream;

cudaError_t Labelled(const Call& call, auto real) {
  const char* outer = std::exchange(thread_state.runtime_call, call.function());
  thread_state.driver_key = 0;
  thread_state.driver_refused = false;
  const cudaError_t status = real();
  thread_state.runtime_call = outer;
  return status;
}

// `out` is null for a call that acquires nothing.
template <typename Handle>
cudaError_t Account(Call& call, cudaError_t status, Handle* out, const GpuRequest& request) {
  if (status == cudaSuccess && out == nullptr) return status;
  const bool told =
      status == cudaSuccess ? thread_state.driver_key == KeyOf(*out) : thread_state.driver_refused;
  if (!told) return Acquired(call, status, out, request);
  if (Recording recording; recording) {
    recording.Write(format::Passed{recording.Id(call), static_cast<uint32_t>(status)});
  }
  return status;
}

template <GpuKind kKind>
constexpr auto kMalloc = OnlyRecords{[](Call& call, auto real, void** out, size_t size, auto...) {
  return Account(call, Labelled(call, real), out, {kKind, size});
}};

constexpr auto kMallocPitch = [](Call& call, auto real, void** out, const size_t* pitch,
                                 size_t width, size_t height) {
  const cudaError_t status = Labelled(call, real);
  const bool pitched = status == cudaSuccess && pitch != nullptr;
  return Account(call, status, out, {.size = (pitched ? *pitch : width) * height});
};

constexpr auto kHostRegister = [](Call& call, auto real, void* start, size_t size,
                                  unsigned /*flags*/) {
  return Account(call, Labelled(call, real), &start, {GpuKind::kHost, size});
};

constexpr auto kCreate = OnlyRecords{[](Call& call, auto real, auto* out, auto...) {
  return Account(call, Labelled(call, real), out, {});
}};

// From CUDA 12 on it makes the context.
constexpr auto kSetDevice = OnlyRecords{[](Call& call, auto real, int ordinal) {
  return Account(call, Labelled(call, real), static_cast<void**>(nullptr),
                 {.device = DeviceOf(ordinal)});
}};

constexpr auto kEntryPointByVersion = [](Call&, auto real, const char* name, void** function,
                                         unsigned version, auto...) {
  const cudaError_t status = real();
  if (status == cudaSuccess) WrapLookedUp(name, function, static_cast<int>(version));
  return status;
};

// CUDA 11 has no last argument, and ignores the register that carries it.
constexpr auto kEntryPoint = [](Call&, auto real, const char* name, void** function, auto...) {
  const cudaError_t status = real();
  if (status == cudaSuccess) WrapLookedUp(name, function, 0);
  return status;
};

#define RUNTIME_AS(text, symbol, Pointer, resource, trace)                      \
  WRAP(text, symbol, 0, resource, Pointer, trace, cudaErrorInitializationError) \
  EXPORT_UNVERSIONED(symbol)                                                    \
  EXPORT_VERSION(symbol, 11, "libcudart.so.11.0")                               \
  EXPORT_VERSION(symbol, 12, "libcudart.so.12")                                 \
  EXPORT_VERSION(symbol, 13, "libcudart.so.13")
#define RUNTIME(name, resource, trace) RUNTIME_AS(#name, name, decltype(&name), resource, trace)
#define RUNTIME_AND_PTSZ(name, resource, trace) \
  RUNTIME(name, resource, trace) RUNTIME_AS(#name, name##_ptsz, decltype(&name), resource, trace)

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
// clang-format off
RUNTIME(cudaMalloc, kGpuMemory, kMalloc<GpuKind::kPlain>)
RUNTIME(cudaMallocPitch, kGpuMemory, kMallocPitch)
RUNTIME(cudaMallocManaged, kGpuMemory, kMalloc<GpuKind::kManaged>)
RUNTIME(cudaFree, kGpuMemory, kRelease)
RUNTIME_AND_PTSZ(cudaMallocAsync, kGpuMemory, kMalloc<GpuKind::kPooled>)
RUNTIME_AND_PTSZ(cudaMallocFromPoolAsync, kGpuMemory, kMalloc<GpuKind::kPooled>)
RUNTIME_AND_PTSZ(cudaFreeAsync, kGpuMemory, kRelease)
RUNTIME(cudaMallocHost, kPinnedMemory, kMalloc<GpuKind::kHost>)
RUNTIME(cudaHostAlloc, kPinnedMemory, kMalloc<GpuKind::kHost>)
RUNTIME(cudaFreeHost, kPinnedMemory, kRelease)
RUNTIME(cudaHostRegister, kPinnedMemory, kHostRegister)
RUNTIME(cudaHostUnregister, kPinnedMemory, kRelease)
RUNTIME(cudaStreamCreate, kStream, kCreate)
RUNTIME(cudaStreamCreateWithFlags, kStream, kCreate)
RUNTIME(cudaStreamCreateWithPriority, kStream, kCreate)
RUNTIME(cudaStreamDestroy, kStream, kRelease)
RUNTIME(cudaEventCreate, kEvent, kCreate)
RUNTIME(cudaEventCreateWithFlags, kEvent, kCreate)
RUNTIME(cudaEventDestroy, kEvent, kRelease)
RUNTIME(cudaSetDevice, kCudaCall, kSetDevice)
RUNTIME_AND_PTSZ(cudaGetDriverEntryPoint, kCudaCall, kEntryPoint)
RUNTIME_AND_PTSZ(cudaGetDriverEntryPointByVersion, kCudaCall, kEntryPointByVersion)
// clang-format on

}  // namespace
}  // namespace gputrace::interpose
