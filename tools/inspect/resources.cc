// The objects that own something outside Python's heap: buffers, fds, threads and processes.
#include <algorithm>

#include "tools/inspect/objects.h"

namespace gputrace::inspect {
namespace {

// PyArrayObject, which is part of NumPy's ABI.
constexpr BodyOffset kNumpyData{0};
constexpr BodyOffset kNumpyDimensionCount{8};
constexpr BodyOffset kNumpyDimensions{16};
constexpr BodyOffset kNumpyBase{32};
constexpr BodyOffset kNumpyType{40};
constexpr BodyOffset kNumpyFlags{48};
constexpr uint32_t kNumpyOwnsData = 4;
constexpr uint32_t kNumpyMostDimensions = 64;
// Its dtype. NumPy 1 has the item's size and alignment where NumPy 2 has 64 bits of flags.
constexpr BodyOffset kNumpyTypeKind{8};
constexpr BodyOffset kNumpy1ItemSize{16};
constexpr BodyOffset kNumpy1Alignment{20};
constexpr BodyOffset kNumpy2ItemSize{24};

void VisitFd(int64_t fd, Visitor& visitor) {
  if (fd >= 0) visitor.OnHandle(Claim::Kind::kFd, fd, false);
}

}  // namespace

uint64_t ObjectReader::NumpyBytes(Address array) const {
  const Address type = python_->Field(array, kNumpyType);
  uint64_t bytes = python_->Field<uint32_t>(type, kNumpy1Alignment) != 0
                       ? python_->Field<uint32_t>(type, kNumpy1ItemSize)
                       : python_->Field(type, kNumpy2ItemSize);
  const auto count = python_->Field<uint32_t>(array, kNumpyDimensionCount);
  const Address dimensions = python_->Field(array, kNumpyDimensions);
  for (uint32_t i = 0; i < std::min(count, kNumpyMostDimensions); ++i) {
    bytes *= memory_->Read(dimensions + i * kWord);
  }
  return bytes;
}

void ObjectReader::VisitNumpyArray(Address array, Visitor& visitor) {
  const Address data = python_->Field(array, kNumpyData);
  const Address base = python_->Field(array, kNumpyBase);
  const bool owns = (python_->Field<uint32_t>(array, kNumpyFlags) & kNumpyOwnsData) != 0;
  VisitField(array, kNumpyBase, Link::kBuffer, visitor);
  // An extension's array has a capsule for a base, or an object of its own, or nothing.
  const Type* base_type = owns ? nullptr : types_.Of(base);
  const bool foreign = base_type != nullptr && base_type->shape == Shape::kPlain &&
                       base_type->item_size == 0 && !base_type->unexplained.empty();
  if (!owns && !foreign && (base_type == nullptr || base_type->name != "PyCapsule")) return;
  const uint64_t bytes = NumpyBytes(array);
  visitor.OnBlock(data, bytes, Block::kArray);
  if (owns && python_->Field<char>(python_->Field(array, kNumpyType), kNumpyTypeKind) == 'O') {
    visitor.OnLength(bytes / kWord);
    VisitSequence(array, [&] { return Table{data, bytes / kWord}; }, visitor);
  }
}

std::optional<uint64_t> ObjectReader::VisibleBytes(Address address, Role role) {
  if (role == Role::kTensor) return torch_.VisibleBytes(address);
  const Type* type = role == Role::kObject ? types_.Of(address) : nullptr;
  if (type == nullptr) return {};
  if (type->shape == Shape::kNumpyArray) return NumpyBytes(address);
  if (type->shape == Shape::kMemoryView)
    return python_->Field(address, python_body::kMemoryViewLength);
  return {};
}

void ObjectReader::VisitResource(Address object, const Type& type, Visitor& visitor) {
  const auto field = [&](BodyOffset offset) { return python_->Field(object, offset); };
  switch (type.shape) {
    case Shape::kByteArray:
      return visitor.OnPiece(field(python_body::kByteArrayBytes),
                             field(python_body::kByteArrayAllocated));
    case Shape::kStdArray:
      return visitor.OnPiece(
          field(python_body::kArrayItems),
          field(python_body::kArrayAllocated) *
              memory_->Read<uint32_t>(field(python_body::kArrayDescription) + kArrayItemSize));
    case Shape::kMmap:
      if (field(python_body::kMmapData) == 0) return;
      visitor.OnBlock(field(python_body::kMmapData), field(python_body::kMmapSize), Block::kMapped);
      return VisitFd(python_->Field<int>(object, python_->heap().mmap_fd), visitor);
    case Shape::kFile:
      if ((python_->Field<uint8_t>(object, python_body::kFileBits) & kFileClosesFd) == 0) return;
      [[fallthrough]];
    case Shape::kDescriptor:
      return VisitFd(python_->Field<int>(object, python_body::kDescriptor), visitor);
    case Shape::kNumpyArray:
      return VisitNumpyArray(object, visitor);
    case Shape::kTensor:
      return torch_.VisitTensorObject(object, visitor);
    case Shape::kStorage:
      return torch_.VisitStorageObject(object, visitor);
    case Shape::kAutogradContext:
      return torch_.VisitContext(object, type, visitor);
    default:
      return;
  }
}

// A Thread that has ended still has its ids, which another may have by now.
bool ObjectReader::IsActiveThread(Address thread) {
  if (!active_threads_) {
    active_threads_.emplace();
    const Address globals = python_->GlobalsOf(python_->Lookup(python_->modules(), "threading"));
    python_->ForEachItem(python_->Lookup(globals, "_active"),
                         [&](Address, Address active) { active_threads_->insert(active); });
  }
  return active_threads_->contains(thread);
}

void ObjectReader::VisitWrapper(Address object, const Type& type, Visitor& visitor) {
  const Wrapper wrapper = type.wrapper;
  const auto tell = [&](Claim::Kind kind, Address number, bool alias = false) {
    if (const auto key = python_->Number(number)) visitor.OnHandle(kind, *key, alias);
  };
  if (wrapper == Wrapper::kThread && IsActiveThread(object) && !type.Is("threading._MainThread")) {
    tell(Claim::Kind::kThread, Attribute(object, "_native_id"));
    tell(Claim::Kind::kThread, Attribute(object, "_ident"), true);
  }
  if (wrapper == Wrapper::kConnection) tell(Claim::Kind::kFd, Attribute(object, "_handle"));
  if (wrapper == Wrapper::kSharedMemory) tell(Claim::Kind::kFd, Attribute(object, "_fd"));
  if (wrapper == Wrapper::kSubprocess || wrapper == Wrapper::kForked) {
    const Type* status = types_.Of(Attribute(object, "returncode"));
    if (status != nullptr && status->shape != Shape::kInt) {
      tell(Claim::Kind::kProcess, Attribute(object, "pid"));
    }
  }
  if (wrapper == Wrapper::kForked) {
    // Its ends of the pipes to the child are the arguments of the finalizer that will close them.
    const Address fds = Attribute(Attribute(object, "finalizer"), "_args");
    for (uint64_t i = 0; i < std::min<uint64_t>(LengthOf(fds).value_or(0), 4); ++i) {
      tell(Claim::Kind::kFd, python_->TupleItem(fds, i));
    }
  }
}

}  // namespace gputrace::inspect
