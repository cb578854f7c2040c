#include "tools/ledger/resource.h"

#include <algorithm>
#include <array>

#include "tools/ledger/card.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"
#include "trace_format/records.h"

namespace gputrace {
namespace {

using enum Resource::Sort;

// Libraries keep a dozen fds or threads, and a few mebibytes, for their own ends.
constexpr uint64_t kFew = 16;
constexpr uint64_t kLittle = 16 << 20;

constexpr std::string_view kFreeBlocks = "Free each block when you are done with it, or reuse one.";

constexpr Resource kPlainHandle = {
    "",
    kHandle,
    false,
    {kFew / 2},
    "Destroy each one when you are done with it, or create one and reuse it."};

constexpr auto kResources = std::to_array<Resource>({
    {format::kFd,
     kOther,
     false,
     {kFew},
     "Close each one when you are done with it, as a `with` block does."},
    {format::kShm,
     kOther,
     true,
     {kFew},
     "Close and unlink each segment when you are done with it."},
    {format::kMapping, kOther, true, {kFew}, "Unmap each one when you are done with it."},
    {format::kHeap, kOther, true, {0, kLittle}},
    {format::kTensor,
     kOther,
     true,
     {0, kLittle},
     "Keep loss.item() or x.detach().cpu(), not the tensor and the graph behind it."},
    {format::kGpuMemory, kOther, true, {kFew, kLittle}, kFreeBlocks},
    {kManagedMemory, kOther, true, {kFew, kLittle}, kFreeBlocks},
    {format::kNcclMemory, kOther, true, {kFew, kLittle}, kFreeBlocks},
    {kHostMemory, kOther, true},
    {kProcessMemory, kOther, true},
    {format::kPinnedMemory, kOther, true, {0, kLittle}, kFreeBlocks},
    {format::kLockedMemory, kOther, true, {kFew}, "Unlock each range when you are done with it."},
    {format::kThread, kThread, false, {kFew}},
    {format::kJoinableThread, kThread, false, {kFew}},
    {kProcesses,
     kOther,
     false,
     {kFew},
     "Make the pool or DataLoader once and reuse it, or let go of each one that you are done with, "
     "so that its workers end."},
    {format::kGpuModule, kHandle},  // Kernels are loaded as they are first needed.
});

}  // namespace

const Resource& ResourceNamed(std::string_view name) {
  const auto row = std::ranges::find(kResources, name, &Resource::name);
  return row != kResources.end() ? *row : kPlainHandle;
}

}  // namespace gputrace
