// What a handle is to its user.
#pragma once

#include <cstdint>
#include <string_view>

#include "tools/ledger/account.h"
#include "tools/ledger/resource.h"

namespace gputrace {

// Whether it is one of cuDNN's or cuBLAS's.
inline bool IsLibraryHandle(std::string_view resource) {
  return ResourceNamed(resource).table == Resource::Table::kLibraryHandles;
}

// cuBLASLt takes a cuBLAS handle wherever it takes its own.
inline bool StandsFor(std::string_view held, std::string_view wanted) {
  return held == "cublas-handle" && wanted == "cublaslt-handle";
}

// Empty if the resource's own name says it all.
What HandleName(std::string_view resource, uint64_t traits);

}  // namespace gputrace
