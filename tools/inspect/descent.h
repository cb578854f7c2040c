// Goes down the tree where the weight is, and decides whose it is.
//
// Each variable is a keeper of its own. A collection is one keeper, unless one element has most of
// its weight. Weight that lies below the last step that an author would know belongs to that step.
// Each step is read from the process again, and weight below one that has gone is nobody's.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/inspect/heap.h"
#include "tools/inspect/trail.h"

namespace gputrace::inspect {

using CandidateId = uint16_t;
inline constexpr CandidateId kNobody = 0;
inline constexpr CandidateId kNativeCode = 1;

struct Candidate {
  NodeId node = kRootNode;
  Address address = 0;  // What the path leads to now, which may have replaced the node's object.
  Trail trail;
  const Type* type = nullptr;
  std::optional<uint64_t> length;
  std::optional<uint64_t> bound;
  NodeId collection = kRootNode;  // The one whose length that is.
  bool unnamed = false;
  Address frame = 0;  // If it is a temporary.
};

struct Descent {
  std::vector<Candidate> candidates;
  // A node's weight is that of the nearest of these above it, or itself.
  absl::flat_hash_map<NodeId, CandidateId> owners;
};

// `weights` has each node's with all below it. It does not look at those under `least`.
Descent Descend(ObjectReader& reader, const Roots& roots, const Heap& heap,
                std::span<const uint64_t> weights, uint64_t least);

}  // namespace gputrace::inspect
