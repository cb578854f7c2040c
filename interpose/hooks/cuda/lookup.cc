// cuGetProcAddress, through which the runtime and every library with a copy of it reach the driver.
#include <algorithm>
#include <cstring>

#include "interpose/hooks/cuda/driver.h"

namespace gputrace::interpose {
namespace {

constexpr auto kLookUp = [](Call&, auto real, const char* name, void** function, int version,
                            auto...) {
  const CUresult status = real();
  if (status == CUDA_SUCCESS) WrapLookedUp(name, function, version);
  return status;
};

DRIVER(cuGetProcAddress, , 11030, format::kCudaCall, kLookUp)
DRIVER(cuGetProcAddress, _v2, 12000, format::kCudaCall, kLookUp)

// Older functions got their twins for per-thread streams in this version.
constexpr int kFirstWithThreadStreams = 7000;

bool IsVariant(const Wrapped& row, const void* function) {
  return LookUpInDriver(row.function(), row.version(), CU_GET_PROC_ADDRESS_LEGACY_STREAM) ==
             function ||
         LookUpInDriver(row.function(), std::max(row.version(), kFirstWithThreadStreams),
                        CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) == function;
}

}  // namespace

// Up to the version of our headers, the rows hold every variant from the oldest of them on. A later
// driver may have more, so there it must confirm that this is the same function.
void WrapLookedUp(const char* name, void** function, int version) {
  if (name == nullptr || function == nullptr || *function == nullptr || !MayBeTraced()) return;
  const ErrnoKept errno_kept;
  const bool covered = version != 0 && version <= CUDA_VERSION;
  Wrapped* best = nullptr;
  for (Wrapped* row : AllWrapped()) {
    if (row->version() == 0 || strcmp(row->function(), name) != 0) continue;
    const bool fits = covered ? row->version() <= version : IsVariant(*row, *function);
    if (fits && (best == nullptr || row->version() > best->version())) best = row;
  }
  if (best != nullptr) *function = best->Wrap(*function);
}

}  // namespace gputrace::interpose
