// The code that a borrowed thread runs to load the library: a page of code, then a page of data.
#pragma once

#include <cstdint>
#include <string_view>

namespace gputrace {

// The largest that the processor has.
#if defined(__aarch64__)
inline constexpr uint64_t kStubPage = 65536;
#else
inline constexpr uint64_t kStubPage = 4096;
#endif

// The code refers to these by offset.
struct StubData {
  // While it is nonzero, other threads wait before they fork: their child would have a loader that
  // is for ever half way through a load, and abort in its first dlopen.
  uint64_t gate = 1;
  uint64_t errno_location = 0;
  uint64_t register_atfork = 0;
  uint64_t dlopen = 0;
  uint64_t dlerror = 0;  // May be 0.
  uint64_t flags = 0;
  // The results of dlopen and dlerror.
  uint64_t handle = 0;
  uint64_t message = 0;
  // The library's path follows.
};

// A function without arguments. It keeps errno, but no register.
std::string_view StubCode();

}  // namespace gputrace
