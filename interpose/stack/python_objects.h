// Read-only views of CPython objects, which the caller knows to be alive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "cpython/layouts.h"
#include "cpython/text.h"

namespace gputrace::interpose {

// One load, never repeated or merged by the compiler: another thread may be writing the field.
template <typename T = uintptr_t>
T ReadField(uintptr_t object, size_t offset) {
  return *reinterpret_cast<const volatile T*>(object + offset);
}

// For the code in cpython/.
struct OwnMemory {
  template <typename T>
  static T Read(uintptr_t address) {
    return ReadField<T>(address, 0);
  }
};

inline std::string_view ReadBytes(const PythonLayout& layout, uintptr_t bytes) {
  return {reinterpret_cast<const char*>(bytes + layout.object.bytes_data),
          ReadField(bytes, layout.object.size)};
}

}  // namespace gputrace::interpose
