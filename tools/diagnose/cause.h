// Every kind of finding, and every cause of each. Their names are in the JSON and so are public:
// docs/findings.md lists them. Each exists once, so that it is known by its address.
#pragma once

#include <string_view>

#include "tools/ledger/resource.h"

namespace gputrace {

// What happened.
struct FindingKind {
  std::string_view name;
  Subject subject = Subject::kEverything;  // The command that shows it, beside `report`.
  const ResourceId* chart = nullptr;       // In which it shows, whatever its holders hold.
  bool grows = false;  // It tells of growth from its time on, and of no failure.
};

// Why.
struct Cause {
  const FindingKind* kind;
  std::string_view name;
  Subject subject = Subject::kEverything;  // One more command that shows it.
  const ResourceId* chart = nullptr;       // One more chart.
  bool piles_up = false;                   // What its top holder has may have grown for long.
  bool by_number = false;                  // Their number ran out, whatever their size.
};

// clang-format off
namespace kinds {
inline constexpr FindingKind
    kFdExhaustion  = {"fd-exhaustion",       Subject::kFds, &resources::kFd},
    kShmExhaustion = {"shm-exhaustion",      Subject::kShm, &resources::kShm},
    kShmLifetime   = {"shm-lifetime",        Subject::kShm, &resources::kShm},
    kLimit         = {"limit",               Subject::kOom},
    kLeak          = {"leak",                Subject::kLeaks, nullptr, true},
    kHostGrowth    = {"host-growth",         Subject::kOom, &resources::kProcessMemory, true},
    kHostOom       = {"host-oom",            Subject::kOom, &resources::kProcessMemory},
    kGpuOom        = {"gpu-oom",             Subject::kOom},
    kStrayContext  = {"stray-context",       Subject::kOom},
    kApiError      = {"api-error"},
    kMismatch      = {"collective-mismatch", Subject::kNccl},
    kHang          = {"hang"},
    kDiskExhaustion = {"disk-exhaustion"},
    kStrayProcess  = {"stray-process"};
}  // namespace kinds

namespace causes {
inline constexpr Cause
    kFdLeak          = {&kinds::kFdExhaustion, "leak", Subject::kLeaks, nullptr, true},
    kFdBurst         = {&kinds::kFdExhaustion, "burst"},
    kFdsOfSystem     = {&kinds::kFdExhaustion, "system"},

    kShmBytes        = {.kind = &kinds::kShmExhaustion, .name = "bytes", .piles_up = true},
    kShmInodes       = {.kind = &kinds::kShmExhaustion, .name = "inodes", .piles_up = true,
                        .by_number = true},
    kShmOutside      = {&kinds::kShmExhaustion, "outside"},
    kOvercommitted   = {.kind = &kinds::kShmExhaustion, .name = "overcommitted", .piles_up = true},

    kOrphaned        = {&kinds::kShmLifetime, "orphaned"},
    kNameTaken       = {&kinds::kShmLifetime, "name-taken"},
    kRemovedOutside  = {&kinds::kShmLifetime, "removed-outside"},
    kSenderExited    = {&kinds::kShmLifetime, "sender-exited"},

    kMappings        = {.kind = &kinds::kLimit, .name = "mappings", .piles_up = true,
                        .by_number = true},
    kAddressSpace    = {.kind = &kinds::kLimit, .name = "address-space", .piles_up = true},
    kLockedMemory    = {.kind = &kinds::kLimit, .name = "locked-memory", .piles_up = true},
    kThreads         = {.kind = &kinds::kLimit, .name = "threads", .piles_up = true},
    kHandles         = {.kind = &kinds::kLimit, .name = "handles", .piles_up = true},

    kGrowing         = {.kind = &kinds::kLeak, .name = "growing", .piles_up = true},

    kHeap            = {&kinds::kHostGrowth, "heap"},
    kMallocRetained  = {&kinds::kHostGrowth, "malloc-retained"},
    kMapped          = {&kinds::kHostGrowth, "mapped"},
    kPinned          = {&kinds::kHostGrowth, "pinned"},
    kShared          = {&kinds::kHostGrowth, "shared"},
    kCopyOnWrite     = {&kinds::kHostGrowth, "copy-on-write", {}, &resources::kHostMemory},
    kHostUnexplained = {&kinds::kHostGrowth, "unexplained"},

    kKilled          = {&kinds::kHostOom, "killed", {}, &resources::kHostMemory},

    kLiveMemory      = {&kinds::kGpuOom, "live-memory",       {}, &resources::kGpuMemory, true},
    kIdleCache       = {&kinds::kGpuOom, "idle-cache",        {}, &resources::kGpuMemory},
    kFragmentation   = {&kinds::kGpuOom, "fragmentation",     {}, &resources::kGpuMemory},
    kOversized       = {&kinds::kGpuOom, "oversized-request", {}, &resources::kGpuMemory},
    kMemoryFraction  = {&kinds::kGpuOom, "memory-fraction",   {}, &resources::kGpuMemory},
    kOtherLibrary    = {&kinds::kGpuOom, "other-library",     {}, &resources::kGpuMemory},
    kOtherProcess    = {&kinds::kGpuOom, "other-process",     {}, &resources::kGpuMemory},
    kStrayRanks      = {&kinds::kGpuOom, "stray-ranks",       {}, &resources::kGpuMemory},
    kLeakedHandles   = {&kinds::kGpuOom, "handles",           {}, &resources::kGpuMemory},
    kGpuAddresses    = {&kinds::kGpuOom, "address-space",     {}, &resources::kGpuMemory},
    kOwnPool         = {&kinds::kGpuOom, "own-pool",          {}, &resources::kGpuMemory},
    kGpuUnexplained  = {&kinds::kGpuOom, "unexplained",       {}, &resources::kGpuMemory},
    kHostSide        = {&kinds::kGpuOom, "host-side",         {}, &resources::kPinnedMemory, true},

    kWrongDevice     = {&kinds::kStrayContext, "wrong-device"},

    kCudaError       = {&kinds::kApiError, "cuda"},
    kCudnnError      = {&kinds::kApiError, "cudnn"},
    kCublasError     = {&kinds::kApiError, "cublas"},
    kNcclError       = {&kinds::kApiError, "nccl", Subject::kNccl},

    kOtherOperation  = {&kinds::kMismatch, "operation"},
    kOtherCount      = {&kinds::kMismatch, "count"},
    kOtherDatatype   = {&kinds::kMismatch, "datatype"},
    kOtherRoot       = {&kinds::kMismatch, "root"},
    kInit            = {&kinds::kMismatch, "init"},
    kMissingRank     = {&kinds::kMismatch, "missing-rank"},
    kRankDied        = {&kinds::kMismatch, "rank-died"},

    kStalled         = {&kinds::kHang, "stalled"},
    kForkedThreads   = {&kinds::kHang, "fork-after-threads"},

    kDiskBytes       = {&kinds::kDiskExhaustion, "bytes"},
    kDiskInodes      = {.kind = &kinds::kDiskExhaustion, .name = "inodes", .by_number = true},
    kDiskQuota       = {&kinds::kDiskExhaustion, "quota"},

    kHoldsGpu        = {&kinds::kStrayProcess, "holds-gpu", Subject::kOom},
    kHoldsShm        = {&kinds::kStrayProcess, "holds-shm", Subject::kShm};
}  // namespace causes
// clang-format on

}  // namespace gputrace
