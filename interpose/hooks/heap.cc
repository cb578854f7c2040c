// The malloc family. glibc's reallocarray, strdup and the rest call these, as does the C++ runtime.
#include "interpose/hooks/heap.h"

#include <array>

namespace gputrace::interpose {

#define HEAP_HOOK(Result, name, parameters)                                           \
  static constinit HeapFunction real_##name(#name, #name);                            \
  extern "C" [[gnu::visibility("default")]] Result hook_##name parameters asm(#name); \
  [[gnu::hot]] Result hook_##name parameters

#define ALLOCATOR(name, parameters, arguments, bytes)                                         \
  HEAP_HOOK(void*, name, parameters) {                                                        \
    return real_##name.Allocate(bytes, [&] { return real_##name.Forward<void*> arguments; }); \
  }

// clang-format off
ALLOCATOR(malloc, (size_t size), (size), size)
ALLOCATOR(calloc, (size_t count, size_t size), (count, size), ArraySize(count, size))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
ALLOCATOR(memalign, (size_t alignment, size_t size), (alignment, size), size)
ALLOCATOR(valloc, (size_t size), (size), size)
ALLOCATOR(pvalloc, (size_t size), (size), size)
// clang-format on

HEAP_HOOK(int, posix_memalign, (void** block, size_t alignment, size_t size)) {
  if (real_posix_memalign.StandsAside()) {
    return real_posix_memalign.Forward<int>(block, alignment, size);
  }
  int error = 0;
  const auto allocate = [&] {
    error = real_posix_memalign.Forward<int>(block, alignment, size);
    return error == 0 ? *block : nullptr;
  };
  real_posix_memalign.Allocate(size, allocate, &error);
  return error;
}

HEAP_HOOK(void*, realloc, (void* old, size_t size)) {
  return real_realloc.Reallocate(old, size, [&] { return real_realloc.Forward<void*>(old, size); });
}

HEAP_HOOK(void, free, (void* block)) { real_free.Free(block); }

std::span<const HeapHook> MallocHooks() {
#define ROW(name) \
  HeapHook { &real_##name, reinterpret_cast<void*>(hook_##name) }
  static const std::array hooks = {ROW(malloc),        ROW(free),     ROW(calloc),
                                   ROW(realloc),       ROW(memalign), ROW(posix_memalign),
                                   ROW(aligned_alloc), ROW(valloc),   ROW(pvalloc)};
#undef ROW
  return hooks;
}

}  // namespace gputrace::interpose
