// Finds the process's allocator, gets between it and its callers, and starts the sampling.
#include <algorithm>
#include <array>

#include "interpose/hooks/heap.h"
#include "interpose/loader/modules.h"
#include "interpose/loader/symbols.h"

namespace gputrace::interpose {
namespace {

using format::HeapRoute;

// Of jemalloc, tcmalloc and mimalloc. Any other library ahead of the hooks may be a wrapper that
// calls them, and must not be called by them.
constexpr std::array kAllocatorMarks = {"mallctl", "tc_malloc", "mi_malloc"};

bool Defines(const Module& module, const char* symbol) {
  return FindInModule(symbol, module.bias) != nullptr;
}

[[gnu::constructor]] void StartHeap() {
  const ErrnoKept errno_kept;
  CurrentRole();  // The image begins first, so that a bad setting can be complained of.
  format::HeapSampler sampler = {.interval = HeapIntervalSetting()};
  void* const first = FindAnywhere("malloc");
  const Module* allocator = FindModule(reinterpret_cast<uintptr_t>(first));
  if (allocator == nullptr) return StartSampling({}, false);
  sampler.allocator = allocator->path;
  const bool behind = first == MallocHooks()[0].function->real();
  const bool known = std::ranges::any_of(
      kAllocatorMarks, [&](const char* mark) { return Defines(*allocator, mark); });

  bool frees_seen = true;
  if (Defines(*allocator, "__sanitizer_get_allocated_size")) {
    sampler.route = HeapRoute::kSanitizer;
    frees_seen = false;
  } else if (first == FindInExecutable("malloc")) {
    // The program's own calls go past any hook, unless its malloc only wraps the next one.
    sampler.route = HeapRoute::kExecutable;
    frees_seen = !behind;
  } else if (!behind && !known) {
    sampler.route = HeapRoute::kAhead;
  } else if (sampler.interval != 0 && !Defines(*allocator, "gnu_get_libc_version")) {
    frees_seen =
        Redirect(*allocator, ReplacementHooks()) && (behind || Redirect(*allocator, MallocHooks()));
    sampler.route = !frees_seen ? HeapRoute::kAhead
                    : behind    ? HeapRoute::kBehind
                                : HeapRoute::kRedirected;
  }
  StartSampling(sampler, frees_seen);
}

}  // namespace
}  // namespace gputrace::interpose
