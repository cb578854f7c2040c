// From the hits of one measure to its keepers: sums them up the tree, descends, and confirms.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/inspect/descent.h"
#include "tools/inspect/hits.h"

namespace gputrace::inspect {

// Gives the same hits each time.
using HitSource = absl::FunctionRef<void(HitFunction)>;

class Search {
 public:
  struct Found {
    Keeper keeper;  // Without its site.
    Candidate candidate;
    uint64_t weight = 0;
  };

  // It finds the `most` heaviest, of those that have a fair share.
  Search(ObjectReader& reader, const Roots& roots, const Heap& heap, HitSource hits, size_t most);

  // Heaviest first.
  const std::vector<Found>& found() const { return found_; }
  // The index of the one that keeps the node.
  std::optional<size_t> KeeperOf(NodeId node) const { return places_[owners_[node]]; }
  // Whether only native code refers to it, or to what leads to it.
  bool IsNative(NodeId node) const { return owners_[node] == kNativeCode; }

 private:
  void AssignOwners(const Heap& heap, const Descent& descent);

  std::vector<Found> found_;
  std::vector<CandidateId> owners_;            // By node.
  std::vector<std::optional<size_t>> places_;  // By candidate.
};

}  // namespace gputrace::inspect
