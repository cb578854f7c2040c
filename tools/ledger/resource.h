// What the analyzer knows of each kind of resource: one row each, in resource.cc.
//
// A trace calls a resource by name. The name is looked up once, and from there on code reads the
// row, or compares with one of the constants below where it is about that very resource.
#pragma once

#include <compare>
#include <string_view>

#include "tools/ledger/amount.h"

namespace gputrace {

// What a command reports on.
enum class Subject { kEverything, kLeaks, kFds, kShm, kOom, kNccl, kCalls };

class ResourceId;

struct Resource {
  enum class Sort {
    kOther,
    kHandle,  // Only a call of the program's own destroys one, and each sort leaks by itself.
    kThread,
  };

  // Who hands it out. The kernel takes its own back at exit, and most programs leave that to it.
  enum class Provider { kOther, kKernel, kCuda, kCudnn, kCublas, kNccl };

  enum class Size {
    kIncidental,  // Its number tells more.
    kTelling,     // It tells more than its number.
    kForeign,     // It is that of something else: an fd's segment, or a thread's untouched stack.
  };

  // Which of replay's tables holds it, and so what an acquisition and a release do.
  enum class Table : uint8_t {
    kNone,
    kHandles,         // A key, and perhaps a size.
    kLibraryHandles,  // The same, where destroying one that is not there is a misuse.
    kFds,
    kMappings,
    kSegments,
    kLocks,
    kHeap,
    kGpuBlocks,  // This and all after it are parts of DeviceMemory.
    kGpuObjects,
    kGpuHandles,
    kGpuRanges,
    kTensors,
    kContexts,
  };

  // What the `error` and the `device` of a refusal are.
  enum class Errors : uint8_t {
    kErrno,
    kErrnoOfFiles,  // A device is a file system of shared memory.
    kCuda,          // A device is a GPU.
    kLibrary,       // The same, but no status means that the GPU is out of memory.
  };

  bool on_gpu() const { return table >= Table::kGpuBlocks; }
  bool in_bytes() const { return size == Size::kTelling; }

  std::string_view name;
  std::string_view noun;  // For one of them, if the name will not do.
  Table table = Table::kHandles;
  Errors errors = Errors::kErrno;
  Sort sort = Sort::kOther;
  Provider provider = Provider::kOther;
  Size size = Size::kIncidental;
  Amount least_growth;                 // Less is no leak. It is not judged in a unit that has 0.
  const ResourceId* within = nullptr;  // A tensor lies in GPU memory.
  Subject subject = Subject::kEverything;  // The command that goes into it in depth, if any does.
  std::string_view cure;                   // Of a leak.
};

// A name that has no row gets one: that of a plain handle, or of its library's handles.
// The empty name is that of calls which acquire nothing.
const Resource& ResourceNamed(std::string_view name);

// A resource, as a reference to its row. Ids sort by name.
class ResourceId {
 public:
  ResourceId() : ResourceId(std::string_view()) {}
  explicit ResourceId(std::string_view name) : row_(&ResourceNamed(name)) {}
  constexpr explicit ResourceId(const Resource& row) : row_(&row) {}

  const Resource* operator->() const { return row_; }
  bool operator==(const ResourceId&) const = default;
  auto operator<=>(const ResourceId& other) const { return row_->name <=> other->name; }

 private:
  const Resource* row_;
};

inline bool IsThread(ResourceId resource) { return resource->sort == Resource::Sort::kThread; }
inline bool IsHandle(ResourceId resource) { return resource->sort == Resource::Sort::kHandle; }

// Those that some code is about. A new resource needs none.
namespace resources {
extern const ResourceId kFd, kShm, kMapping, kHeap, kLockedMemory, kThread, kJoinableThread;
extern const ResourceId kTensor, kGpuMemory, kManagedMemory, kPinnedMemory, kGpuHandle, kGpuRange;
extern const ResourceId kContext, kStream, kEvent, kGpuModule, kNcclComm;
// Child processes, which no call of a hook acquires or releases.
extern const ResourceId kProcesses;
// The files that the job wrote, which are counted only where a disk is full.
extern const ResourceId kDisk;
// Pages that no call acquired: those of a host or a cgroup, and those of one process.
extern const ResourceId kHostMemory, kProcessMemory;
}  // namespace resources

}  // namespace gputrace
