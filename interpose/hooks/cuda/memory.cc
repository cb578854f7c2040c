// The driver's memory.
#include <algorithm>

#include "interpose/hooks/cuda/driver.h"

namespace gputrace::interpose {
namespace {

using format::kGpuHandle;
using format::kGpuMemory;
using format::kGpuRange;
using format::kPinnedMemory;

constexpr auto kAllocatePitched = [](Call& call, auto real, CUdeviceptr* out, const size_t* pitch,
                                     size_t width, size_t height, unsigned /*element*/) {
  const CUresult status = real();
  return Acquired(call, status, out, {.size = (status == CUDA_SUCCESS ? *pitch : width) * height});
};

CUresult AcquiredFromPool(Call& call, CUresult status, CUdeviceptr* out, size_t size,
                          CUmemoryPool pool) {
  const bool may_ask = status == CUDA_SUCCESS && *out != 0 && !Capturing();
  // A pool of the program's own making can be of host or managed memory.
  if (may_ask && pool != nullptr) {
    if (IsManaged(*out)) return Acquired(call, status, out, {GpuKind::kManaged, size});
    if (IsOnHost(*out)) return Acquired(call, status, out, {GpuKind::kHost, size, 0});
  }
  // The stream chooses the device, and need not be of the current context.
  uint64_t device = may_ask ? DeviceOfAddress(*out) : 0;
  if (device == 0) device = CurrentDevice();
  Acquired(call, status, out, {GpuKind::kPooled, size, device});
  if (status == CUDA_SUCCESS) RecordPool(pool, device);
  return status;
}

constexpr auto kAllocateOrdered = [](Call& call, auto real, CUdeviceptr* out, size_t size,
                                     CUstream) {
  return AcquiredFromPool(call, real(), out, size, nullptr);
};

constexpr auto kAllocateFromPool = [](Call& call, auto real, CUdeviceptr* out, size_t size,
                                      CUmemoryPool pool, CUstream) {
  return AcquiredFromPool(call, real(), out, size, pool);
};

constexpr auto kTrimPool = [](Call&, auto real, CUmemoryPool pool, size_t /*keep*/) {
  const CUresult status = real();
  RecordTrim(pool);
  return status;
};

constexpr auto kDestroyPool = [](Call&, auto real, CUmemoryPool pool) {
  ForgetPool(pool);
  return real();
};

// The driver's padding is not told, and compressed formats count as one byte a channel.
uint64_t BytesOf(CUarray_format format, unsigned channels, size_t width, size_t height,
                 size_t depth) {
  const bool two = format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 ||
                   format == CU_AD_FORMAT_HALF;
  const bool four = format == CU_AD_FORMAT_UNSIGNED_INT32 || format == CU_AD_FORMAT_SIGNED_INT32 ||
                    format == CU_AD_FORMAT_FLOAT;
  const uint64_t channel = four ? 4 : two ? 2 : 1;
  return channel * channels * std::max<size_t>(width, 1) * std::max<size_t>(height, 1) *
         std::max<size_t>(depth, 1);
}

uint64_t BytesOf(const CUDA_ARRAY_DESCRIPTOR& shape) {
  return BytesOf(shape.Format, shape.NumChannels, shape.Width, shape.Height, 0);
}

uint64_t BytesOf(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels = 1) {
  // These are backed later, by virtual memory that is counted by itself.
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool layered = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  uint64_t bytes = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, 32U); ++level) {
    bytes += BytesOf(shape.Format, shape.NumChannels, shape.Width >> level, shape.Height >> level,
                     layered ? shape.Depth : shape.Depth >> level);
  }
  return bytes;
}

// After any other status the arguments may be no good to read.
bool ArgumentsWereRead(CUresult status) {
  return status == CUDA_SUCCESS || status == CUDA_ERROR_OUT_OF_MEMORY;
}

constexpr auto kCreateArray = [](Call& call, auto real, auto* out, const auto* shape,
                                 auto... levels) {
  const CUresult status = real();
  return Acquired(call, status, out,
                  {GpuKind::kArray, ArgumentsWereRead(status) ? BytesOf(*shape, levels...) : 0});
};

constexpr auto kRegister = [](Call& call, auto real, void* start, size_t size, unsigned /*flags*/) {
  return Acquired(call, real(), &start, {GpuKind::kHost, size});
};

constexpr auto kOpenIpc = [](Call& call, auto real, CUdeviceptr* out, auto...) {
  return Acquired(call, real(), out, {GpuKind::kImported});
};

constexpr auto kCreateHandle = [](Call& call, auto real, CUmemGenericAllocationHandle* out,
                                  size_t size, const CUmemAllocationProp* properties,
                                  auto /*flags*/) {
  const CUresult status = real();
  if (!ArgumentsWereRead(status)) return Acquired(call, status, out, {.size = size});
  // For memory on the host, the id is that of a NUMA node.
  const CUmemLocation& location = properties->location;
  const bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return Acquired(
      call, status, out,
      {on_device ? GpuKind::kPlain : GpuKind::kHost, size, on_device ? DeviceOf(location.id) : 0});
};

constexpr auto kRetainHandle = [](Call& call, auto real, CUmemGenericAllocationHandle* out,
                                  void* address) {
  const CUresult status = real();
  // Libraries ask this of any pointer, to learn whether it is virtual memory.
  if (status == CUDA_SUCCESS)
    RecordGpuAcquire(call, *out, {GpuKind::kRetained, 0, 0, KeyOf(address)});
  return status;
};

constexpr auto kMap = [](Call& call, auto real, CUdeviceptr start, size_t size, size_t /*offset*/,
                         CUmemGenericAllocationHandle handle, auto /*flags*/) {
  return Acquired(call, real(), &start, {.size = size, .source = handle + 1});
};

// It takes no memory, but says "out of memory" when `ulimit -v` refuses it.
constexpr auto kReserve = [](Call& call, auto real, CUdeviceptr* /*out*/, size_t size, auto...) {
  const CUresult status = real();
  if (status == CUDA_SUCCESS) RecordGpuFailureOnly(call, status);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) RecordGpuRefusal(call, status, {.size = size});
  return status;
};

constexpr auto kUnmap = [](Call& call, auto real, CUdeviceptr start, size_t size) {
  RecordHandleRelease(call, start, size);
  return real();
};

// clang-format off
DRIVER(cuMemAlloc, _v2, 3020, kGpuMemory, kAllocate<GpuKind::kPlain>)
DRIVER(cuMemAllocPitch, _v2, 3020, kGpuMemory, kAllocatePitched)
DRIVER(cuMemAllocManaged, , 6000, kGpuMemory, kAllocate<GpuKind::kManaged>)
DRIVER(cuMemFree, _v2, 3020, kGpuMemory, kRelease)
DRIVER_AND_PTSZ(cuMemAllocAsync, , 11020, kGpuMemory, kAllocateOrdered)
DRIVER_AND_PTSZ(cuMemAllocFromPoolAsync, , 11020, kGpuMemory, kAllocateFromPool)
DRIVER_AND_PTSZ(cuMemFreeAsync, , 11020, kGpuMemory, kRelease)
DRIVER(cuMemPoolTrimTo, , 11020, kGpuMemory, kTrimPool)
DRIVER(cuMemPoolDestroy, , 11020, kGpuMemory, kDestroyPool)
DRIVER(cuArrayCreate, _v2, 3020, kGpuMemory, kCreateArray)
DRIVER(cuArray3DCreate, _v2, 3020, kGpuMemory, kCreateArray)
DRIVER(cuMipmappedArrayCreate, , 5000, kGpuMemory, kCreateArray)
DRIVER(cuArrayDestroy, , 2000, kGpuMemory, kRelease)
DRIVER(cuMipmappedArrayDestroy, , 5000, kGpuMemory, kRelease)
DRIVER(cuMemPoolImportPointer, , 11020, kGpuMemory, kOpenIpc)
DRIVER(cuIpcOpenMemHandle, , 4010, kGpuMemory, kOpenIpc)
DRIVER(cuIpcOpenMemHandle, _v2, 11000, kGpuMemory, kOpenIpc)
DRIVER(cuIpcCloseMemHandle, , 4010, kGpuMemory, kRelease)

DRIVER(cuMemAllocHost, _v2, 3020, kPinnedMemory, kAllocate<GpuKind::kHost>)
DRIVER(cuMemHostAlloc, , 2020, kPinnedMemory, kAllocate<GpuKind::kHost>)
DRIVER(cuMemFreeHost, , 2000, kPinnedMemory, kRelease)
DRIVER(cuMemHostRegister, , 4000, kPinnedMemory, kRegister)
DRIVER(cuMemHostRegister, _v2, 6050, kPinnedMemory, kRegister)
DRIVER(cuMemHostUnregister, , 4000, kPinnedMemory, kRelease)

DRIVER(cuMemCreate, , 10020, kGpuHandle, kCreateHandle)
DRIVER(cuMemImportFromShareableHandle, , 10020, kGpuHandle, kOpenIpc)
DRIVER(cuMemRetainAllocationHandle, , 11000, kGpuHandle, kRetainHandle)
DRIVER(cuMemRelease, , 10020, kGpuHandle, kRelease)
DRIVER(cuMemAddressReserve, , 10020, kGpuRange, kReserve)
DRIVER(cuMemMap, , 10020, kGpuRange, kMap)
DRIVER(cuMemUnmap, , 10020, kGpuRange, kUnmap)
// clang-format on

}  // namespace
}  // namespace gputrace::interpose
