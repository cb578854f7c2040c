#include "tools/inspect/torch.h"

#include <pthread.h>

#include <algorithm>
#include <array>

#include "tools/inspect/native.h"
#include "tools/inspect/text.h"

namespace gputrace::inspect {
namespace {

// In a StorageImpl, from its data's address.
constexpr uint64_t kStorageContext = 16;
constexpr uint64_t kStorageDevice = 24;
constexpr uint64_t kStorageSize = 32;
constexpr uint64_t kStorageFields = 72;  // They include its allocator.
constexpr int8_t kCpuDevice = 0;

// In a TensorImpl, from its count of dimensions.
constexpr uint64_t kInlineDimensions = 5;
constexpr uint64_t kElementCount = 96;
constexpr uint64_t kScalarType = 104;
constexpr uint64_t kTensorEnd = 120;

// In a Node, from its sequence number. A mutex is larger on Arm.
constexpr uint64_t kNextEdges = 4 * kWord + sizeof(pthread_mutex_t);
// Its base ends with room for the metadata of two inputs, which is seldom all initialised.
constexpr uint64_t kInlineInputs = 2;
constexpr uint64_t kSmallestInputMetadata = 96;
constexpr uint64_t kLongestNodeBase = 320;  // From the next edges to those inputs.
// Where malloc does not tell a node's size. The next node's saved tensors lie further on.
constexpr uint64_t kAssumedNodeFields = 320;
constexpr uint64_t kLongestVector = 64 << 10;

// In an AutogradMeta, from its gradient: where nodes are counted intrusively, before there were
// hooks after accumulation, and between those releases. Two more flags and an output number follow.
constexpr std::array<uint64_t, 3> kRequiresGrad = {88, 96, 104};
constexpr uint64_t kPaddingAfterFlags = 0xff000000;

// At least, in any release.
constexpr uint64_t kAutogradMetaSize = 144;
constexpr uint64_t kNodeSize = 448;

// By c10::ScalarType. Most of the later ones have one byte.
constexpr std::array<uint8_t, 16> kItemSizes = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2};

// The end of the std::vector at `field`, or 0 if that is none or has no buffer.
Address VectorEnd(Memory& memory, Address field, bool with_sizes) {
  const Address begin = memory.Read(field);
  const Address end = memory.Read(field + kWord);
  const Address capacity = memory.Read(field + 2 * kWord);
  if (!LooksLikePointer(begin) || begin % 16 != 0 || begin > end || end > capacity ||
      capacity - begin > kLongestVector || capacity == begin) {
    return 0;
  }
  // Three words of two vectors can rise too. Where malloc tells sizes, they then span several
  // blocks.
  const uint64_t block = MallocSize(memory, begin);
  const bool fits = block != 0 ? block - (capacity - begin) < 4 * kWord : !with_sizes;
  return fits ? end : 0;
}

}  // namespace

TorchReader::Class TorchReader::ClassOf(Address object) {
  if (!LooksLikePointer(object)) return Class::kOther;
  const Address vtable = memory_->Read(object);
  if (const auto known = classes_.find(vtable); known != classes_.end()) return known->second;
  if (memory_->RegionOf(vtable).kind != Region::Kind::kModule) return Class::kOther;

  const std::vector<std::string> names = ClassNames(*memory_, vtable);
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(names, [&](auto& name) { return Contains(name, part); });
  };
  const auto is = [&](std::string_view name) { return std::ranges::count(names, name) != 0; };
  Class& result = classes_[vtable] = Class::kOther;
  if (is("N3c1010TensorImplE")) {
    result = has("Sparse") || has("Nested") ? Class::kCompoundTensor : Class::kTensor;
  } else if (is("N3c1011StorageImplE")) {
    result = Class::kStorage;
  } else if (is("N5torch8autograd12AutogradMetaE")) {
    result = Class::kAutogradMeta;
  } else if (is("N5torch8autograd4NodeE")) {
    result = has("6PyNodeE")                                    ? Class::kPythonNode
             : has("14AccumulateGradE") || has("10CopySlicesE") ? Class::kWrappingNode
                                                                : Class::kNode;
  } else if (has("PySavedVariableHooks")) {
    result = Class::kSavedHooks;
  } else if (has("MapAllocator")) {
    result = Class::kMapAllocator;
  } else if (has("HostAllocator")) {
    result = Class::kPinnedAllocator;
  }
  return result;
}

bool TorchReader::IsTensor(Address object) {
  const Class kind = ClassOf(object);
  return (kind == Class::kTensor || kind == Class::kCompoundTensor) &&
         memory_->Read<uint32_t>(object + kWord) != 0;
}

bool TorchReader::IsNode(Address object) {
  const Class kind = ClassOf(object);
  return kind >= Class::kNode && kind <= Class::kWrappingNode;
}

std::optional<TorchReader::Layout> TorchReader::Learn(Address object) {
  Layout layout = {.in_object = python_->header_size(), .fields = 2 * kWord};
  // Older releases have a flag before the pointer, and a word for each count of references.
  if (!IsTensor(memory_->Read(object + layout.in_object))) layout.in_object += kWord;
  const Address tensor = memory_->Read(object + layout.in_object);
  if (!IsTensor(tensor)) return {};
  if (ClassOf(memory_->Read(tensor + layout.fields)) != Class::kStorage) layout.fields += kWord;
  const Address storage = memory_->Read(tensor + layout.fields);
  if (ClassOf(storage) != Class::kStorage) return {};

  // The sizes follow the pointer back to the Python object.
  layout.sizes = layout.fields + 5 * kWord;
  const auto points_back = [&] {
    return (memory_->Read(tensor + layout.sizes - kWord) & ~uint64_t{1}) == object;
  };
  if (!points_back()) layout.sizes += kWord;
  const uint64_t dimensions = memory_->Read(tensor + layout.sizes);
  if (!points_back() || dimensions > kInlineDimensions) return {};
  uint64_t elements = 1;
  for (uint64_t i = 1; i <= dimensions; ++i) {
    elements *= memory_->Read(tensor + layout.sizes + i * kWord);
  }
  // A storage's size must be where we take it to be. Its device shows that.
  const auto device = memory_->Read<uint8_t>(storage + layout.fields + kStorageDevice);
  const uint64_t size = memory_->Read(storage + layout.fields + kStorageSize);
  if (elements != memory_->Read(tensor + layout.sizes + kElementCount) || device > 32 ||
      size >> 44 != 0 || (elements != 0 && size == 0)) {
    return {};
  }
  return layout;
}

void TorchReader::VisitTensorObject(Address object, Visitor& visitor) {
  has_met_tensors_ = true;
  if (!layout_ && (layout_ = Learn(object))) {
    const uint64_t size = MallocSize(*memory_, memory_->Read(object + layout_->in_object));
    malloc_tells_sizes_ = size >= layout_->sizes + kTensorEnd;
  }
  // Before the layout is known, this may be a tensor that is too odd to learn from.
  for (const uint64_t offset : {python_->header_size(), python_->header_size() + kWord}) {
    const Address tensor = memory_->Read(object + offset);
    if (layout_ ? offset == layout_->in_object : IsTensor(tensor)) {
      return visitor.OnEdge({.target = tensor, .link = Link::kBuffer, .role = Role::kTensor});
    }
  }
}

void TorchReader::VisitStorageObject(Address object, Visitor& visitor) {
  for (const uint64_t offset : {python_->header_size(), python_->header_size() + kWord}) {
    const Address storage = memory_->Read(object + offset);
    if (ClassOf(storage) == Class::kStorage) {
      return visitor.OnEdge({.target = storage, .link = Link::kBuffer, .role = Role::kStorage});
    }
  }
}

bool TorchReader::VisitNodeObject(Address object, Visitor& visitor) {
  const Address node = memory_->Read(object + python_->header_size());
  if (memory_->RegionOf(node).kind != Region::Kind::kAnonymous || !IsNode(node)) return false;
  visitor.OnEdge({.target = node, .link = Link::kGraph, .role = Role::kGraphNode});
  return true;
}

void TorchReader::VisitContext(Address object, const Type& type, Visitor& visitor) {
  VisitSaved(object + python_->header_size(), object + type.shape_size, true, visitor);
}

bool TorchReader::Visit(Address address, Role role, Visitor& visitor) {
  if (role == Role::kTensor && IsTensor(address)) {
    if (layout_) VisitTensor(address, visitor);
  } else if (role == Role::kStorage && ClassOf(address) == Class::kStorage) {
    VisitStorage(address, visitor);
  } else if (role == Role::kGraphNode && IsNode(address)) {
    VisitNode(address, visitor);
  } else {
    return false;
  }
  return true;
}

void TorchReader::VisitObjectAt(Address field, Link link, Visitor& visitor) {
  const Address object = memory_->Read(field) & ~uint64_t{1};
  if (types_->Guess(object) != nullptr) visitor.OnEdge({.target = object, .link = link});
}

// In its AutogradMeta, where its grad_fn follows. 0 if it has none.
Address TorchReader::GradientField(Address tensor) {
  const Address meta = memory_->Read(tensor + layout_->fields + kWord);
  if (ClassOf(meta) != Class::kAutogradMeta) return 0;
  // An empty name comes first: a std::string that points into itself, or the old ABI's one word.
  return meta + (memory_->Read(meta + kWord) == meta + 3 * kWord ? 5 * kWord : 2 * kWord);
}

void TorchReader::VisitTensor(Address tensor, Visitor& visitor) {
  const Address end = tensor + layout_->sizes + kTensorEnd;
  visitor.OnPiece(tensor, end - tensor);
  if (const Address storage = memory_->Read(tensor + layout_->fields)) {
    visitor.OnEdge({.target = storage, .link = Link::kBuffer, .role = Role::kStorage});
  }
  // It keeps its Python object, and with it the attributes, after Python has let go.
  VisitObjectAt(tensor + layout_->sizes - kWord, Link::kHidden, visitor);
  if (const Address field = GradientField(tensor)) {
    visitor.OnBlock(memory_->Read(tensor + layout_->fields + kWord), kAutogradMetaSize,
                    Block::kObject);
    if (const Address gradient = memory_->Read(field); IsTensor(gradient)) {
      visitor.OnEdge({.target = gradient, .link = Link::kBuffer, .role = Role::kTensor});
    }
    if (const Address node = memory_->Read(field + kWord); IsNode(node)) {
      visitor.OnEdge({.target = node, .link = Link::kGraph, .role = Role::kGraphNode});
    }
  }
  if (ClassOf(tensor) != Class::kCompoundTensor) return;
  for (Address field = end; field < end + 5 * kWord; field += kWord) {
    if (const Address part = memory_->Read(field); IsTensor(part)) {
      visitor.OnEdge({.target = part, .link = Link::kBuffer, .role = Role::kTensor});
    }
  }
}

uint64_t TorchReader::VisibleBytes(Address tensor) {
  if (!layout_) return 0;
  const auto type = memory_->Read<uint16_t>(tensor + layout_->sizes + kScalarType);
  return memory_->Read(tensor + layout_->sizes + kElementCount) *
         (type < kItemSizes.size() ? kItemSizes[type] : 1);
}

bool TorchReader::HasGradFn(Address tensor) {
  const Address field = layout_ ? GradientField(tensor) : 0;
  return field != 0 && IsNode(memory_->Read(field + kWord));
}

std::optional<TensorFacts> TorchReader::FactsOf(Address tensor) {
  if (!layout_ || !IsTensor(tensor)) return {};
  const Address sizes = tensor + layout_->sizes;
  TensorFacts facts = {.elements = memory_->Read(sizes + kElementCount),
                       .object = memory_->Read(sizes - kWord) & ~uint64_t{1}};
  if (facts.elements != 0) facts.item_size = VisibleBytes(tensor) / facts.elements;
  const uint64_t dimensions = memory_->Read(sizes);
  for (uint64_t i = 1; i <= dimensions && dimensions <= kInlineDimensions; ++i)
    facts.shape.push_back(memory_->Read(sizes + i * kWord));
  if (const Address field = GradientField(tensor)) {
    facts.gradient = memory_->Read(field);
    // The words that it may lie in otherwise hold aligned pointers, or zero.
    for (const uint64_t offset : kRequiresGrad)
      facts.requires_grad |= (memory_->Read(field + offset) & ~kPaddingAfterFlags) == 1;
  }
  const Address storage = memory_->Read(tensor + layout_->fields);
  if (ClassOf(storage) != Class::kStorage) return facts;
  const Address fields = storage + layout_->fields;
  facts.data = memory_->Read(fields);
  facts.size = facts.data != 0 ? memory_->Read(fields + kStorageSize) : 0;
  facts.on_gpu = memory_->Read<int8_t>(fields + kStorageDevice) != kCpuDevice;
  return facts;
}

void TorchReader::VisitStorage(Address storage, Visitor& visitor) {
  if (!layout_) return;
  const Address fields = storage + layout_->fields;
  visitor.OnPiece(storage, layout_->fields + kStorageFields);
  const Address data = memory_->Read(fields);
  const uint64_t size = memory_->Read(fields + kStorageSize);
  if (data == 0 || size == 0) return;
  const bool on_host = memory_->Read<int8_t>(fields + kStorageDevice) == kCpuDevice;
  visitor.OnBlock(data, size, on_host ? HostBlock(storage, visitor) : Block::kGpu);
}

Block TorchReader::HostBlock(Address storage, Visitor& visitor) {
  const Address fields = storage + layout_->fields;
  const Address data = memory_->Read(fields);
  const Address context = memory_->Read(fields + kStorageContext);
  if (context != data && ClassOf(context) == Class::kMapAllocator) {
    // Its last fields are an fd and the mapping's address, which may have a count before the data.
    for (Address field = context + 4 * kWord; field < context + 12 * kWord; field += kWord) {
      if (data - memory_->Read(field) > 8 * kWord) continue;
      const int fd = memory_->Read<int>(field - kWord);
      if (fd > 0) visitor.OnHandle(Claim::Kind::kFd, fd, false);
      break;
    }
    return Block::kShared;
  }
  for (Address field = fields + kStorageSize + 2 * kWord; field < fields + kStorageFields;
       field += kWord) {
    if (ClassOf(memory_->Read(field)) == Class::kPinnedAllocator) return Block::kPinned;
  }
  return Block::kCpu;
}

// The inputs' metadata is a small vector, which points just past its own size and capacity.
Address TorchReader::EndOfNodeBase(Address from) {
  for (Address field = from; field < from + kLongestNodeBase; field += kWord) {
    const auto size = memory_->Read<uint32_t>(field + kWord);
    const auto capacity = memory_->Read<uint32_t>(field + kWord + 4);
    const Address items = memory_->Read(field);
    const bool inside = items == field + 2 * kWord && capacity == kInlineInputs;
    const bool outside = LooksLikePointer(items) && size > kInlineInputs && size <= capacity &&
                         capacity <= 2 * uint64_t{size} + 1 && size < (1 << 12);
    if (inside || outside) return field + 2 * kWord + kInlineInputs * kSmallestInputMetadata;
  }
  return 0;
}

void TorchReader::VisitNode(Address node, Visitor& visitor) {
  // Older releases own nodes by shared_ptr, and so a node begins with a weak pointer to itself.
  const bool shared = memory_->Read(node + kWord) == node;
  const Address edges = node + (shared ? 3 : 2) * kWord + kNextEdges;
  const Address edges_end = VectorEnd(*memory_, edges, false);
  for (Address edge = memory_->Read(edges); edge < edges_end; edge += (shared ? 3 : 2) * kWord) {
    if (const Address next = memory_->Read(edge); IsNode(next)) {
      visitor.OnEdge({.target = next, .link = Link::kGraph, .role = Role::kGraphNode});
    }
  }

  const uint64_t size = malloc_tells_sizes_ ? MallocSize(*memory_, node) : 0;
  visitor.OnBlock(node, size != 0 ? size : kNodeSize, Block::kObject);
  const Address own = EndOfNodeBase(edges + 3 * kWord);
  if (own == 0) return;
  const Address end = node + size > own ? node + size : own + kAssumedNodeFields;
  const Class kind = ClassOf(node);
  if (kind == Class::kNode) return VisitSaved(own, end, true, visitor);
  if (kind == Class::kPythonNode) {
    for (const Address field : {edges + 3 * kWord, own, own + 2 * kWord}) {
      const Type* type = types_->Of(memory_->Read(field));
      if (type != nullptr && type->shape == Shape::kAutogradContext) {
        return VisitObjectAt(field, Link::kGraph, visitor);
      }
    }
    return;
  }
  for (Address field = own; field < end; field += kWord) {
    const Address inner = memory_->Read(field);
    if (!IsTensor(inner) && !IsNode(inner)) continue;
    return visitor.OnEdge({.target = inner,
                           .link = Link::kGraph,
                           .role = IsTensor(inner) ? Role::kTensor : Role::kGraphNode});
  }
}

// A SavedVariable begins with its tensor, and three words that are null outside forward-mode AD.
void TorchReader::VisitSaved(Address from, Address to, bool in_vectors, Visitor& visitor) {
  for (Address field = from; field + 3 * kWord <= to; field += kWord) {
    const Address word = memory_->Read(field);
    if (!LooksLikePointer(word) || memory_->RegionOf(word).kind == Region::Kind::kModule) continue;
    if (IsTensor(word)) {
      if (memory_->Read(field + kWord) == 0 && memory_->Read(field + 2 * kWord) == 0) {
        visitor.OnEdge({.target = word, .link = Link::kGraph, .role = Role::kTensor});
      }
    } else if (ClassOf(word) == Class::kSavedHooks) {
      VisitObjectAt(word + 3 * kWord, Link::kGraph, visitor);  // What its pack hook returned.
    } else if (const Address end =
                   in_vectors ? VectorEnd(*memory_, field, malloc_tells_sizes_) : 0) {
      VisitSaved(word, end, false, visitor);
      field += 2 * kWord;
    }
  }
}

}  // namespace gputrace::inspect
