// A loop's variable is the shortest path to the last thing that the loop put in a list. That thing
// belongs with the others, so it moves there once the walk is done.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/inspect/heap.h"

namespace gputrace::inspect {

class LoopVariables {
 public:
  // Of a node that was reached outside any crowd.
  void Watch(const Node& node);
  // Of a later way to something, which leads through a crowd.
  void Offer(const Node& node) {
    if (const auto found = watched_.find(Address{node.address}); found != watched_.end()) {
      if (found->second.offers++ == 0) found->second.offer = node;
    }
  }

  void Apply(ObjectReader& reader, std::vector<Node>& nodes) const;

 private:
  struct Watched {
    uint32_t offers = 0;
    Node offer = {};
  };

  absl::flat_hash_map<Address, Watched> watched_;
};

}  // namespace gputrace::inspect
