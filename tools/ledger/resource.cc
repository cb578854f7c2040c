#include "tools/ledger/resource.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>

#include "tools/ledger/card.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"
#include "trace_format/records.h"

namespace gputrace {
namespace {

using Provider = Resource::Provider;
using Size = Resource::Size;
using Table = Resource::Table;
using Errors = Resource::Errors;

// Libraries keep a dozen fds or threads, and a few mebibytes, for their own ends.
constexpr uint64_t kFew = 16;
constexpr uint64_t kLittle = 16 << 20;

constexpr std::string_view kFreeBlocks = "Free each block when you are done with it, or reuse one.";

constexpr Resource Handle(std::string_view name, Provider provider, Table table, Errors errors) {
  return {.name = name,
          .table = table,
          .errors = errors,
          .sort = Resource::Sort::kHandle,
          .provider = provider,
          .least_growth = {kFew / 2},
          .subject = provider == Provider::kNccl ? Subject::kNccl : Subject::kEverything,
          .cure = "Destroy each one when you are done with it, or create one and reuse it."};
}

constexpr Resource CudaObject(std::string_view name) {
  return Handle(name, Provider::kCuda, Table::kGpuObjects, Errors::kCuda);
}

constexpr Resource Blocks(std::string_view name, Provider provider, uint64_t least_count) {
  return {.name = name,
          .table = provider == Provider::kNccl ? Table::kHandles : Table::kGpuBlocks,
          .errors = provider == Provider::kNccl ? Errors::kLibrary : Errors::kCuda,
          .provider = provider,
          .size = Size::kTelling,
          .least_growth = {least_count, kLittle},
          .subject = provider == Provider::kNccl ? Subject::kNccl : Subject::kOom,
          .cure = kFreeBlocks};
}

constexpr Resource Threads(std::string_view name) {
  return {.name = name,
          .sort = Resource::Sort::kThread,
          .provider = Provider::kKernel,
          .size = Size::kForeign,
          .least_growth = {kFew},
          .within = &resources::kMapping};
}

constexpr auto kResources = std::to_array<Resource>({
    Handle("", Provider::kOther, Table::kNone, Errors::kErrnoOfFiles),
    Handle(format::kCudaCall, Provider::kOther, Table::kNone, Errors::kCuda),
    {.name = format::kFd,
     .table = Table::kFds,
     .errors = Errors::kErrnoOfFiles,
     .provider = Provider::kKernel,
     .size = Size::kForeign,
     .least_growth = {kFew},
     .subject = Subject::kFds,
     .cure = "Close each one when you are done with it, as a `with` block does."},
    {.name = format::kShm,
     .noun = "segment",
     .table = Table::kSegments,
     .errors = Errors::kErrnoOfFiles,
     .provider = Provider::kKernel,
     .size = Size::kTelling,
     .least_growth = {kFew},
     .within = &resources::kMapping,
     .subject = Subject::kShm,
     .cure = "Close and unlink each segment when you are done with it."},
    {.name = format::kMapping,
     .table = Table::kMappings,
     .errors = Errors::kErrnoOfFiles,
     .provider = Provider::kKernel,
     .size = Size::kTelling,
     .least_growth = {kFew},
     .subject = Subject::kOom,
     .cure = "Unmap each one when you are done with it."},
    {.name = format::kLockedMemory,
     .table = Table::kLocks,
     .provider = Provider::kKernel,
     .size = Size::kTelling,
     .least_growth = {kFew},
     .within = &resources::kMapping,
     .cure = "Unlock each range when you are done with it."},
    {.name = format::kHeap,
     .table = Table::kHeap,
     .size = Size::kTelling,
     .least_growth = {0, kLittle}},
    {.name = "host-memory", .size = Size::kTelling},
    {.name = "process-memory", .size = Size::kTelling},
    {.name = "disk", .noun = "file", .size = Size::kTelling},
    Threads(format::kThread),
    Threads(format::kJoinableThread),
    {.name = "process",
     .provider = Provider::kKernel,
     .least_growth = {kFew},
     .cure = "Make the pool or DataLoader once and reuse it, or let go of each one that you are "
             "done with, so that its workers end."},
    {.name = format::kTensor,
     .table = Table::kTensors,
     .errors = Errors::kCuda,
     .size = Size::kTelling,
     .least_growth = {0, kLittle},
     .within = &resources::kGpuMemory,
     .subject = Subject::kOom,
     .cure = "Keep loss.item() or x.detach().cpu(), not the tensor and the graph behind it."},
    Blocks(format::kGpuMemory, Provider::kOther, kFew),
    Blocks(kManagedMemory, Provider::kOther, kFew),
    Blocks(format::kPinnedMemory, Provider::kOther, 0),
    Blocks(format::kNcclMemory, Provider::kNccl, kFew),
    Handle(format::kNcclComm, Provider::kNccl, Table::kHandles, Errors::kLibrary),
    Handle(format::kGpuHandle, Provider::kOther, Table::kGpuHandles, Errors::kCuda),
    Handle(format::kGpuRange, Provider::kOther, Table::kGpuRanges, Errors::kCuda),
    Handle(format::kContext, Provider::kCuda, Table::kContexts, Errors::kCuda),
    CudaObject(format::kStream),
    CudaObject(format::kEvent),
    // Kernels are loaded as they are first needed.
    {.name = format::kGpuModule,
     .table = Table::kGpuObjects,
     .errors = Errors::kCuda,
     .sort = Resource::Sort::kHandle,
     .provider = Provider::kCuda},
});

// For the names that have no row, by how they begin. The first that fits is taken.
constexpr std::array kFamilies = {
    Handle("cudnn", Provider::kCudnn, Table::kLibraryHandles, Errors::kLibrary),
    Handle("cublas", Provider::kCublas, Table::kLibraryHandles, Errors::kLibrary),
    CudaObject("cuda-"),
    Handle("nccl-", Provider::kNccl, Table::kHandles, Errors::kLibrary),
    Handle("", Provider::kOther, Table::kHandles, Errors::kErrno),
};

// A name without a row does not compile.
consteval ResourceId Listed(std::string_view name) {
  return ResourceId(
      kResources.at(std::ranges::find(kResources, name, &Resource::name) - kResources.begin()));
}

}  // namespace

const Resource& ResourceNamed(std::string_view name) {
  const auto listed = std::ranges::find(kResources, name, &Resource::name);
  if (listed != kResources.end()) return *listed;
  // Ids outlive ledgers, as when two runs are compared, so these rows last as the others do.
  static std::mutex mutex;
  static std::map<std::string, Resource> unlisted;
  const std::scoped_lock lock(mutex);
  const auto [entry, added] = unlisted.try_emplace(std::string(name));
  if (added) {
    entry->second = *std::ranges::find_if(
        kFamilies, [&](const Resource& family) { return name.starts_with(family.name); });
    entry->second.name = entry->first;
  }
  return entry->second;
}

namespace resources {
constinit const ResourceId kFd = Listed(format::kFd);
constinit const ResourceId kShm = Listed(format::kShm);
constinit const ResourceId kMapping = Listed(format::kMapping);
constinit const ResourceId kHeap = Listed(format::kHeap);
constinit const ResourceId kLockedMemory = Listed(format::kLockedMemory);
constinit const ResourceId kThread = Listed(format::kThread);
constinit const ResourceId kJoinableThread = Listed(format::kJoinableThread);
constinit const ResourceId kTensor = Listed(format::kTensor);
constinit const ResourceId kGpuMemory = Listed(format::kGpuMemory);
constinit const ResourceId kManagedMemory = Listed(gputrace::kManagedMemory);
constinit const ResourceId kPinnedMemory = Listed(format::kPinnedMemory);
constinit const ResourceId kGpuHandle = Listed(format::kGpuHandle);
constinit const ResourceId kGpuRange = Listed(format::kGpuRange);
constinit const ResourceId kContext = Listed(format::kContext);
constinit const ResourceId kStream = Listed(format::kStream);
constinit const ResourceId kEvent = Listed(format::kEvent);
constinit const ResourceId kGpuModule = Listed(format::kGpuModule);
constinit const ResourceId kNcclComm = Listed(format::kNcclComm);
constinit const ResourceId kProcesses = Listed("process");
constinit const ResourceId kDisk = Listed("disk");
constinit const ResourceId kHostMemory = Listed("host-memory");
constinit const ResourceId kProcessMemory = Listed("process-memory");
}  // namespace resources

}  // namespace gputrace
