// Which nodes own the claims of a group.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/inspect/heap.h"

namespace gputrace::inspect {

struct Hit {
  NodeId node = 0;
  uint32_t claim = 0;
  uint64_t weight = 0;
  uint64_t buffer_size = 0;  // If it is an array's or a tensor's data.
};

using HitFunction = absl::FunctionRef<void(const Hit&)>;

// Finds the claim of memory that an address lies in.
class ClaimIndex {
 public:
  struct Range {
    Address start;
    Address end;
    uint32_t claim;
  };

  explicit ClaimIndex(std::span<const Claim> claims);

  const Range* Holding(Address address) const;  // Null if none does.
  // From the first that ends after the address.
  std::span<const Range> From(Address address) const;
  bool empty() const { return ranges_.empty(); }

 private:
  std::vector<Range> ranges_;
};

// A block that an extension's object points to, itself or through blocks of its own.
struct Lead {
  Address block = 0;
  NodeId node = 0;
  const Type* type = nullptr;
  bool direct = false;
};

// By block, and one for each.
std::vector<Lead> FollowOpaquePointers(ObjectReader& reader, const Heap& heap,
                                       std::span<const Claim> known);

// The hits are worked out anew each time, since an arena has one for each object in it.
class Hits {
 public:
  // All must outlive this.
  Hits(const Heap& heap, std::span<const Claim> claims, std::span<const Lead> leads);

  void ForEach(HitFunction visit) const;
  bool IsOwned(uint32_t claim) const { return owned_[claim] != 0; }

 private:
  // With bytes in place of weights.
  void ForEachOwner(HitFunction visit) const;
  void ForEachOwnerOfMemory(HitFunction visit) const;
  void AcceptLeads(std::span<const Lead> leads);

  const Heap* heap_;
  std::span<const Claim> claims_;
  ClaimIndex index_;
  std::vector<uint64_t> owned_;  // Bytes of each claim.
  std::vector<Hit> led_;
};

}  // namespace gputrace::inspect
