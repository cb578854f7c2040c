// What a process's models and optimizers say of themselves, and how a trace stores that.
#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "tools/ledger/tensors.h"
#include "trace_format/records/looks.h"

namespace gputrace {

struct Survey {
  struct Storage {
    uint64_t size = 0;
    TensorRole role = TensorRole::kOther;
  };

  // For a record that is stamped `now`.
  static Survey Of(const format::Survey& record, Time now);
  void Write(uint64_t pid, Time now, const std::function<void(const format::Survey&)>& write) const;

  std::map<uint64_t, Storage> storages;  // Those on a GPU, by address.
  ModelOutline outline;
};

}  // namespace gputrace
