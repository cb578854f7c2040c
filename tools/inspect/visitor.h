// What a reader tells of one object: whom it refers to, and what it owns.
#pragma once

#include <cstdint>

#include "tools/inspect/memory.h"
#include "tools/ledger/keeper.h"

namespace gputrace::inspect {

struct Type;

// What lies at an address.
enum class Role : uint8_t {
  kObject,
  kNamespace,  // A dict whose keys are variables or attributes.
  kFrame,      // A running one.
  kTensor,     // This and the next two are PyTorch's C++ objects.
  kStorage,
  kGraphNode,
  kRoot,    // These two are no part of the process.
  kCycles,  // All garbage of one type.
};

// How one thing refers to another.
enum class Link : uint8_t {
  kModule,    // From the root, to a module's globals.
  kRunning,   // From the root, to a frame.
  kUnnamed,   // From the root, to what no object refers to.
  kName,      // A global, a local, an attribute or a slot.
  kElement,   // Of a sequence.
  kValue,     // Of a dict, or a member of a set.
  kContents,  // What a person takes for the thing itself: its __dict__, a cell's value.
  kClosure,   // A function's tuple of cells.
  kDefaults,
  kBuffer,     // From an array or a tensor towards its data.
  kTemporary,  // A slot of a running frame's stack, which may be stale.
  // The rest are followed last, so that a path that a person can write wins.
  kKey,
  kHidden,
  kGraph,
};

constexpr bool IsIndirect(Link link) { return link >= Link::kKey; }

struct Edge {
  Address target = 0;
  Link link = Link::kHidden;
  Role role = Role::kObject;
  uint64_t label = 0;            // The str of a name, a value's key, or an element's index.
  const char* member = nullptr;  // In place of a name's str.
};

enum class Block : uint8_t { kObject, kArray, kCpu, kGpu, kPinned, kShared, kMapped };

class Visitor {
 public:
  virtual ~Visitor() = default;

  // First of all, for a Python object.
  virtual void OnType(const Type&) {}
  // Of a collection, before its elements.
  virtual void OnLength(uint64_t) {}
  virtual void OnEdge(const Edge&) {}
  // Memory from Python's allocator, which puts small pieces in arenas.
  virtual void OnPiece(Address, uint64_t) {}
  virtual void OnBlock(Address, uint64_t, Block) {}
  // `alias` marks a second name of the same thing.
  virtual void OnHandle(Claim::Kind, uint64_t, bool /*alias*/) {}
  // A pointer of an extension's object to memory of which nothing is known.
  virtual void OnOpaque(Address) {}
};

// For those who want only the edges.
template <typename Function>
class EdgeVisitor : public Visitor {
 public:
  explicit EdgeVisitor(Function function) : function_(function) {}
  void OnEdge(const Edge& edge) override { function_(edge); }

 private:
  Function function_;
};

}  // namespace gputrace::inspect
