// The driver's contexts, streams, events, graphs and modules, and the failures of its work.
#include <tuple>

#include "interpose/hooks/cuda/driver.h"

namespace gputrace::interpose {
namespace {

using format::kContext;
using format::kCudaCall;
using format::kEvent;
using format::kGpuModule;
using format::kGraph;
using format::kGraphExec;
using format::kStream;

constexpr auto kRetainPrimary = [](Call& call, auto real, CUcontext* /*out*/, CUdevice ordinal) {
  BeforeContext();
  const uint64_t device = DeviceOf(ordinal);
  return Acquired(call, real(), &device, {.device = device});
};

template <bool kReset>
constexpr auto kReleasePrimary = [](Call& call, auto real, CUdevice ordinal) {
  RecordHandleRelease(call, DeviceOf(ordinal), kReset ? 1 : 0);
  return real();
};

// In each of its forms the device comes last.
constexpr auto kCreateContext = [](Call& call, auto real, CUcontext* out, auto... rest) {
  BeforeContext();
  const CUdevice ordinal = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
  return Acquired(call, real(), out, {.device = DeviceOf(ordinal)});
};

constexpr auto kBeginCapture = [](Call& call, auto real, auto...) {
  const CUresult status = kFailureOnly(call, real);
  if (status == CUDA_SUCCESS) CountCapture(1);
  return status;
};

constexpr auto kEndCapture = [](Call& call, auto real, CUstream /*stream*/, CUgraph* out) {
  const CUresult status = real();
  // After any other error, the stream was not capturing or still is.
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
      status == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
    CountCapture(-1);
  }
  return out == nullptr ? status : Acquired(call, status, out, {});
};

// clang-format off
DRIVER(cuInit, , 2000, kCudaCall, kFailureOnly)
DRIVER(cuDevicePrimaryCtxRetain, , 7000, kContext, kRetainPrimary)
DRIVER(cuDevicePrimaryCtxRelease, _v2, 11000, kContext, kReleasePrimary<false>)
DRIVER(cuDevicePrimaryCtxReset, _v2, 11000, kContext, kReleasePrimary<true>)
DRIVER(cuDevicePrimaryCtxRelease, , 7000, kContext, kReleasePrimary<false>)
DRIVER(cuDevicePrimaryCtxReset, , 7000, kContext, kReleasePrimary<true>)
DRIVER(cuCtxCreate, , 2000, kContext, kCreateContext)
DRIVER(cuCtxCreate, _v2, 3020, kContext, kCreateContext)
DRIVER(cuCtxCreate, _v3, 11040, kContext, kCreateContext)
DRIVER(cuCtxCreate, _v4, 12050, kContext, kCreateContext)
DRIVER(cuCtxDestroy, , 2000, kContext, kRelease)
DRIVER(cuCtxDestroy, _v2, 4000, kContext, kRelease)

DRIVER(cuStreamCreate, , 2000, kStream, kMake)
DRIVER(cuStreamCreateWithPriority, , 5050, kStream, kMake)
DRIVER(cuGreenCtxStreamCreate, , 12050, kStream, kMake)
DRIVER(cuStreamDestroy, , 2000, kStream, kRelease)
DRIVER(cuStreamDestroy, _v2, 4000, kStream, kRelease)
DRIVER(cuEventCreate, , 2000, kEvent, kMake)
DRIVER(cuIpcOpenEventHandle, , 4010, kEvent, kMake)
DRIVER(cuEventDestroy, , 2000, kEvent, kRelease)
DRIVER(cuEventDestroy, _v2, 4000, kEvent, kRelease)

DRIVER(cuGraphCreate, , 10000, kGraph, kMake)
DRIVER(cuGraphClone, , 10000, kGraph, kMake)
DRIVER(cuGraphDestroy, , 10000, kGraph, kRelease)
DRIVER_AND_PTSZ(cuStreamBeginCapture, , 10000, kCudaCall, kBeginCapture)
DRIVER_AND_PTSZ(cuStreamBeginCapture, _v2, 10010, kCudaCall, kBeginCapture)
DRIVER_AND_PTSZ(cuStreamBeginCaptureToGraph, , 12030, kCudaCall, kBeginCapture)
DRIVER_AND_PTSZ(cuStreamEndCapture, , 10000, kGraph, kEndCapture)
DRIVER(cuGraphInstantiate, , 10000, kGraphExec, kMake)
DRIVER(cuGraphInstantiate, _v2, 11000, kGraphExec, kMake)
DRIVER(cuGraphInstantiateWithFlags, , 11040, kGraphExec, kMake)
DRIVER_AND_PTSZ(cuGraphInstantiateWithParams, , 12000, kGraphExec, kMake)
DRIVER(cuGraphExecDestroy, , 10000, kGraphExec, kRelease)

DRIVER(cuModuleLoad, , 2000, kGpuModule, kMake)
DRIVER(cuModuleLoadData, , 2000, kGpuModule, kMake)
DRIVER(cuModuleLoadDataEx, , 2010, kGpuModule, kMake)
DRIVER(cuModuleLoadFatBinary, , 2000, kGpuModule, kMake)
DRIVER(cuModuleUnload, , 2000, kGpuModule, kRelease)
DRIVER(cuLibraryLoadData, , 12000, kGpuModule, kMake)
DRIVER(cuLibraryLoadFromFile, , 12000, kGpuModule, kMake)
DRIVER(cuLibraryUnload, , 12000, kGpuModule, kRelease)

DRIVER_AND_PTSZ(cuLaunchKernel, , 4000, kCudaCall, kFailureOnly)
DRIVER_AND_PTSZ(cuLaunchKernelEx, , 11060, kCudaCall, kFailureOnly)
DRIVER_AND_PTSZ(cuLaunchCooperativeKernel, , 9000, kCudaCall, kFailureOnly)
DRIVER_AND_PTSZ(cuGraphLaunch, , 10000, kCudaCall, kFailureOnly)
DRIVER_AND_PTSZ(cuStreamSynchronize, , 2000, kCudaCall, kFailureOnly)
DRIVER(cuEventSynchronize, , 2000, kCudaCall, kFailureOnly)
DRIVER(cuCtxSynchronize, , 2000, kCudaCall, kFailureOnly)
DRIVER(cuCtxSynchronize, _v2, 13000, kCudaCall, kFailureOnly)
// clang-format on

}  // namespace
}  // namespace gputrace::interpose
