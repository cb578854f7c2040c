// Who held what.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/ledger/account.h"
#include "tools/ledger/tensors.h"

namespace gputrace {

using ProcessId = uint32_t;  // An index into Ledger::processes.

// Where something was done.
struct Act {
  ProcessId process = 0;
  StackId stack = 0;
};

struct Arrival {
  Time time = 0;
  uint64_t bytes = 0;
  uint64_t releases_before = 0;  // Of the same resource, in the whole process.
};

// Like resources that one process held at one moment, from one stack.
struct Holding {
  ProcessId process = 0;
  StackId stack = 0;
  What what;
  bool inherited = false;
  bool untraced = false;
  bool name_only = false;  // Segments that no process has open or mapped.
  Amount amount;
  uint64_t released = 0;  // How many more the same code had acquired and given back.
  std::string example;
  std::optional<Act> creator;          // Of segments.
  std::map<uint64_t, uint64_t> sizes;  // How many of each size.
  std::vector<Arrival> arrivals;       // Of fds.
  Births births;                       // Of tensors.
  std::optional<TensorRole> role;      // Likewise, once a diagnosis has given it.
};

// Of holdings, holders, or whatever else has an `amount`.
Amount TotalOf(const auto& holdings) {
  Amount total;
  for (const auto& holding : holdings)
    total = {total.count + holding.amount.count, total.bytes + holding.amount.bytes};
  return total;
}

}  // namespace gputrace
