// The tree of best paths to everything in a process.
//
//     root -+- globals of __main__ --- history --- [0] --- Tensor --- TensorImpl --- StorageImpl
//           |                                  '-- [1] --- ...                            |
//           +- a running frame                                                     Extent: its data
//           +- globals of a library
//           +- what only native code refers to
//           '- cycles of one type --- a cycle --- ...
//
// Each thing is in it once, below the first that was found to refer to it. The walk is breadth
// first: from the user's variables, then from libraries', then along links that no path can spell,
// and last from what only the collector's lists know.
//
// A node has no name, only a kind of link. Names are read when a path is wanted, which also shows
// that the path is still there.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/inspect/look.h"
#include "tools/inspect/objects.h"
#include "tools/inspect/roots.h"

namespace gputrace::inspect {

using NodeId = uint32_t;
inline constexpr NodeId kRootNode = 0;

// A collection of this many is taken for a pile of like things, and not for a record.
inline constexpr uint64_t kSmallestCrowd = 8;

struct Node {
  Address address : 48 = 0;
  Link link : 4 = Link::kHidden;  // From its parent.
  Role role : 3 = Role::kObject;
  bool crowd : 1 = false;
  bool in_crowd : 1 = false;  // One of its ancestors is.
  NodeId parent = kRootNode;  // Nearly always an earlier node.
  uint16_t size = 0;          // Of its small pieces.
  uint16_t name_tag = 0;      // Finds its name again after that has been bound to another object.
};

constexpr uint16_t NameTag(const Edge& edge) {
  const uint64_t name = edge.member != nullptr ? std::bit_cast<uint64_t>(edge.member) : edge.label;
  return name * 0x9e3779b97f4a7c15 >> 48;
}

struct Extent {
  Address start = 0;
  uint64_t size = 0;
  NodeId node = 0;
  Block block = Block::kObject;
};

struct Handle {
  uint64_t key = 0;
  NodeId node = 0;
  Claim::Kind kind = Claim::Kind::kFd;
  bool alias = false;
};

struct OpaquePointer {
  Address target = 0;
  NodeId node = 0;
};

struct Extension {
  const Type* type = nullptr;
  NodeId node = 0;
};

struct Heap {
  std::vector<Node> nodes;
  std::vector<Extent> extents;        // Rising. A buffer that several share is here once.
  std::vector<Handle> handles;        // Each once.
  std::vector<OpaquePointer> opaque;  // By node.
  std::vector<Extension> extensions;  // Those in crowds, by node.
  NodeId first_library = 0;           // The user's variables lead to those before it.
  NodeId first_indirect = 0;          // From here on, the way has a step that no path can spell.
  NodeId first_unreached = 0;         // No variable leads to the nodes from here on.
  std::vector<std::string> gaps;      // Why it is not complete.
  // Where the Python threads stood, if they were there whenever the walk checked.
  std::optional<std::vector<uint64_t>> standstill;
  uint64_t bytes = 0;  // What it takes, with what a search of it will.
};

// It stops at the reader's deadline, and not at `limits.time`, which is only for the gap's words.
Heap Walk(ObjectReader& reader, const Roots& roots, const LookLimits& limits);

}  // namespace gputrace::inspect
