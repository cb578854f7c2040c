// PyTorch's C++ objects, from 2.1 on.
//
//     torch.Tensor -> TensorImpl -> StorageImpl -> the data
//                         '-> AutogradMeta -> its gradient, a TensorImpl
//                                 '-> Node -> the next Nodes, and the TensorImpls that it saved
//
// Each is known by the name in its RTTI. Their fields move between releases and C++ ABIs, so the
// offsets are learned from the first tensor, and accepted only if that tensor is consistent by
// them. Only exact fields are followed, since these objects are full of stale pointers.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/inspect/types.h"
#include "tools/inspect/visitor.h"

namespace gputrace::inspect {

struct TensorFacts {
  Address data = 0;  // Of its storage, as is the size.
  uint64_t size = 0;
  bool on_gpu = false;
  uint64_t item_size = 0;
  uint64_t elements = 0;
  std::vector<uint64_t> shape;  // Empty if it has more than a few dimensions.
  bool requires_grad = false;
  Address gradient = 0;  // A TensorImpl.
  Address object = 0;    // Its Python object, if it has one.
};

class TorchReader {
 public:
  TorchReader(const Interpreter& python, Types& types)
      : python_(&python), memory_(&python.memory()), types_(&types) {}

  // Of the Python objects.
  void VisitTensorObject(Address object, Visitor& visitor);
  void VisitStorageObject(Address object, Visitor& visitor);
  void VisitContext(Address object, const Type& type, Visitor& visitor);
  // False unless it is a grad_fn.
  bool VisitNodeObject(Address object, Visitor& visitor);

  // False if no such object is there.
  bool Visit(Address address, Role role, Visitor& visitor);

  // Of a TensorImpl.
  uint64_t VisibleBytes(Address tensor);
  bool HasGradFn(Address tensor);
  std::optional<TensorFacts> FactsOf(Address tensor);

  // False if it has met tensors, and could read none.
  bool understood() const { return layout_.has_value() || !has_met_tensors_; }

 private:
  enum class Class : uint8_t {
    kOther,
    kTensor,
    kCompoundTensor,  // Sparse or nested: it is made of other tensors.
    kStorage,
    kAutogradMeta,
    kNode,
    kPythonNode,
    kWrappingNode,  // It has a tensor or a node as its first field of its own.
    kSavedHooks,
    kMapAllocator,
    kPinnedAllocator,
  };

  struct Layout {
    uint64_t in_object;  // Of the TensorImpl's address, in the Python object.
    uint64_t fields;     // Where a TensorImpl's and a StorageImpl's own fields begin.
    uint64_t sizes;
  };

  Class ClassOf(Address object);
  bool IsTensor(Address object);
  bool IsNode(Address object);
  std::optional<Layout> Learn(Address object);
  Address GradientField(Address tensor);
  void VisitTensor(Address tensor, Visitor& visitor);
  void VisitStorage(Address storage, Visitor& visitor);
  Block HostBlock(Address storage, Visitor& visitor);
  void VisitNode(Address node, Visitor& visitor);
  Address EndOfNodeBase(Address from);
  void VisitSaved(Address from, Address to, bool in_vectors, Visitor& visitor);
  void VisitObjectAt(Address field, Link link, Visitor& visitor);

  const Interpreter* python_;
  Memory* memory_;
  Types* types_;
  std::optional<Layout> layout_;
  bool has_met_tensors_ = false;
  bool malloc_tells_sizes_ = false;              // It is glibc's.
  absl::flat_hash_map<Address, Class> classes_;  // By vtable.
};

}  // namespace gputrace::inspect
