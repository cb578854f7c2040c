// Reads one object of any type, and tells a Visitor what it refers to and owns.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "tools/inspect/deadline.h"
#include "tools/inspect/interpreter.h"
#include "tools/inspect/torch.h"
#include "tools/inspect/types.h"
#include "tools/inspect/visitor.h"

namespace gputrace::inspect {

class ObjectReader {
 public:
  // Both must outlive this.
  ObjectReader(const Interpreter& python, Deadline& deadline);
  ObjectReader(const ObjectReader&) = delete;
  ObjectReader& operator=(const ObjectReader&) = delete;

  // False if no such thing is there, as when it has been freed.
  bool Visit(Address address, Role role, Visitor& visitor);

  template <typename Function>
  bool ForEachEdge(Address address, Role role, Function function) {
    EdgeVisitor visitor(function);
    return Visit(address, role, visitor);
  }

  // An instance's own attribute or slot, or 0.
  Address Attribute(Address object, std::string_view name);
  // Of a collection.
  std::optional<uint64_t> LengthOf(Address object);
  // What an array, a memoryview or a TensorImpl shows of its buffer.
  std::optional<uint64_t> VisibleBytes(Address address, Role role);
  // The frame whose locals are a generator's or a frame object's edges, or 0.
  Address FrameOf(Address object, const Type& type) const;
  // The strs, in the order of a frame's slots. Arguments come first, and free variables last.
  std::vector<Address> VariableNames(Address code) const;

  // Later reads see the process as it is then.
  void Forget();

  const Interpreter& python() const { return *python_; }
  Memory& memory() const { return *memory_; }
  Deadline& deadline() const { return *deadline_; }
  Types& types() { return types_; }
  TorchReader& torch() { return torch_; }
  // Whether a collection was in the middle of a change, or kept changing faster than it could be
  // read.
  bool torn() const { return torn_; }

 private:
  struct Table {
    Address entries = 0;
    uint64_t count = 0;
    uint64_t words = 1;  // Of an entry.
  };
  using EntryFunction = absl::FunctionRef<void(uint64_t index, const uint64_t* words)>;

  // collections.cc
  void ForEachEntry(Address object, absl::FunctionRef<Table()> locate, EntryFunction visit);
  void VisitSequence(Address object, absl::FunctionRef<Table()> locate, Visitor& visitor);
  void VisitCollection(Address object, const Type& type, Role role, Visitor& visitor);
  void NoteMissing(Address table, uint64_t length_before, uint64_t found);
  void VisitDict(Address dict, Role role, Visitor& visitor);
  void VisitSet(Address set, Visitor& visitor);
  void VisitDeque(Address deque, Visitor& visitor);

  // variables.cc
  void VisitAttributes(Address object, const Type& type, Visitor& visitor);
  void VisitValues(Address keys, Address values, uint64_t most, Visitor& visitor);
  void VisitFrame(Address frame, bool running, Visitor& visitor);
  uint64_t SlotsInUse(Address frame) const;
  void VisitScope(Address object, const Type& type, Visitor& visitor);

  // resources.cc
  void VisitResource(Address object, const Type& type, Visitor& visitor);
  void VisitNumpyArray(Address array, Visitor& visitor);
  uint64_t NumpyBytes(Address array) const;
  void VisitWrapper(Address object, const Type& type, Visitor& visitor);
  bool IsActiveThread(Address thread);

  // objects.cc
  uint64_t SizeOf(Address object, const Type& type) const;
  void VisitFields(Address object, const Type& type, Visitor& visitor);
  void VisitField(Address object, BodyOffset field, Link link, Visitor& visitor) const;

  const Interpreter* python_;
  Memory* memory_;
  Deadline* deadline_;
  Types types_;
  TorchReader torch_;
  std::optional<absl::flat_hash_set<Address>> active_threads_;
  bool torn_ = false;
};

}  // namespace gputrace::inspect
