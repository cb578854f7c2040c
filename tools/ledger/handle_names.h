// What a handle is to its user.
#pragma once

#include <cstdint>
#include <string_view>

#include "tools/ledger/account.h"

namespace gputrace {

// Whether it is one of cuDNN's or cuBLAS's.
inline bool IsLibraryHandle(std::string_view resource) {
  return resource.starts_with("cudnn") || resource.starts_with("cublas");
}

// Empty if the resource's own name says it all.
What HandleName(std::string_view resource, uint64_t traits);

}  // namespace gputrace
