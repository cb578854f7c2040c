// Builds a Heap. walker.cc follows references, and unreached.cc adds what they do not lead to.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tools/inspect/address_set.h"
#include "tools/inspect/heap.h"
#include "tools/inspect/loop_variables.h"

namespace gputrace::inspect {

class Walker : private Visitor {
 public:
  Walker(ObjectReader& reader, const Roots& roots, const LookLimits& limits);

  Heap Run() &&;

 private:
  struct Unreached;

  void OnType(const Type& type) override;
  void OnLength(uint64_t length) override;
  void OnEdge(const Edge& edge) override;
  void OnPiece(Address start, uint64_t size) override;
  void OnBlock(Address start, uint64_t size, Block block) override;
  void OnHandle(Claim::Kind kind, uint64_t key, bool alias) override;
  void OnOpaque(Address target) override;

  void FollowRoots();
  Node Child(NodeId parent, const Edge& edge) const;
  // Does nothing if it is in the tree already.
  void Admit(const Node& node);
  void Append(const Node& node);
  bool HasRoom(bool for_huge);
  uint64_t BytesUsed() const;
  void ExpandLibraries();
  void ExpandAll();
  bool OutOfTime() const { return libraries_cut_ || reader_->deadline().has_passed(); }
  void Expand(NodeId id);
  bool IsLibrarysDefinition(const Node& node) const;
  void NoteDangling(NodeId id);
  std::vector<uint64_t> ReadProgress() const;
  void CheckStandstill();
  void Finish();

  void FollowUnreached();
  bool ListUnreached(std::vector<Address>& objects);
  bool FollowList(Address head, const std::vector<Address>& heads, std::vector<Address>& objects);
  void AdmitHeld(Address object);
  void AdmitCycles(const std::vector<Unreached>& objects);

  ObjectReader* reader_;
  const Roots* roots_;
  LookLimits limits_;
  Heap heap_;
  AddressSet seen_;
  NodeId expanded_ = 0;

  // Of the node that is being read.
  NodeId current_ = 0;
  uint64_t small_bytes_ = 0;
  bool huge_ = false;
  bool borrows_ = false;
  bool edges_only_ = false;

  bool follows_indirect_ = false;
  bool in_users_part_ = true;
  std::vector<Node> borrowed_;           // Until the end of this stage.
  std::vector<Node> postponed_;          // Until indirect links are followed.
  absl::flat_hash_set<NodeId> changed_;  // Those that referred to something that has been freed.
  absl::flat_hash_map<Address, NodeId> temporaries_;  // With their frames.
  LoopVariables loop_variables_;

  std::vector<Address> progress_words_;

  uint64_t most_nodes_ = 0;
  uint64_t other_bytes_ = 0;
  uint32_t admissions_ = 0;
  double memory_used_ = 0;  // As a share of the limit.
  bool libraries_cut_ = false;
  bool out_of_objects_ = false;
  bool out_of_memory_ = false;
};

}  // namespace gputrace::inspect
