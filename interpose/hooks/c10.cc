// The tensors inside PyTorch's cache. Its allocator tells the profiler of each one, whether or not
// a profiler is running, through two functions of libc10.
#include "interpose/facts/gpu.h"
#include "interpose/heap/sampler.h"
#include "interpose/hooks/wrapped.h"

namespace gputrace::interpose {
namespace {

// c10::Device.
struct Device {
  bool cuda() const { return type == 1; }

  int8_t type;
  int8_t index;
};

constinit Call allocate("torch.cuda.allocate", format::kTensor);
constinit Call release("torch.cuda.free", format::kTensor);

constexpr auto kReportUsage =
    OnlyRecords{[](Call&, auto real, void* block, int64_t change, size_t /*allocated*/,
                   size_t /*reserved*/, Device device) {
      if (device.cuda() && change > 0) {
        RecordTensor(allocate, KeyOf(block), change, DeviceOf(device.index));
      } else if (device.cuda() && change < 0) {
        RecordTensorRelease(release, KeyOf(block));
      }
      real();
    }};

constexpr auto kReportOutOfMemory = [](Call&, auto real, int64_t size, size_t /*allocated*/,
                                       size_t /*reserved*/, Device device) {
  if (device.cuda()) {
    RecordGpuRefusal(allocate, format::kCudaOutOfMemory,
                     {.size = static_cast<uint64_t>(size), .device = DeviceOf(device.index)});
  }
  real();
};

using ReportUsage = void (*)(void*, int64_t, size_t, size_t, Device);
using ReportOutOfMemory = void (*)(int64_t, size_t, size_t, Device);

// The mangled names spell out those signatures, so no other can bind to them.
#define C10(symbol, Pointer, trace) \
  WRAP("", symbol, 0, {}, Pointer, trace, 0) EXPORT_UNVERSIONED(symbol)
C10(_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE, ReportUsage, kReportUsage)
C10(_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE, ReportOutOfMemory, kReportOutOfMemory)

#if defined(__aarch64__)
// Arm's wheels take CPU tensors from a mimalloc that is hidden in libc10. In a build that uses
// posix_memalign, that hook has already counted the block.
constinit Call allocate_on_host("c10::alloc_cpu", format::kHeap);
constinit Call release_on_host("c10::free_cpu", format::kHeap);

constexpr auto kAllocateOnHost = [](Call&, auto real, size_t size) {
  const uint64_t before = thread_sampler.Progress();
  void* block = real();
  if (block != nullptr && ReachesSample(size, before))
    Sample(allocate_on_host, block, size, nullptr);
  return block;
};

constexpr auto kFreeOnHost = [](Call&, auto real, void* block) {
  if (MayBeSampled(block)) ReleaseSample(release_on_host, block);
  real();
};

using AllocateOnHost = void* (*)(size_t);
using FreeOnHost = void (*)(void*);
C10(_ZN3c109alloc_cpuEm, AllocateOnHost, kAllocateOnHost)
C10(_ZN3c108free_cpuEPv, FreeOnHost, kFreeOnHost)
#endif

}  // namespace
}  // namespace gputrace::interpose
