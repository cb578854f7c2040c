#include "tools/inspect/types.h"

#include <algorithm>
#include <utility>

namespace gputrace::inspect {
namespace {

constexpr int kDeepestLineage = 64;
constexpr size_t kLongestTypeName = 256;
constexpr uint64_t kLargestBasicSize = 1 << 20;
constexpr size_t kMostMembers = 1024;
constexpr uint32_t kMostBytesGuessedAt = 2048;

// By tp_name, which has a module only for native types.
constexpr std::pair<std::string_view, Shape> kShapes[] = {
    {"str", Shape::kStr},
    {"int", Shape::kInt},
    {"weakref", Shape::kWeak},
    {"weakproxy", Shape::kWeak},
    {"weakcallableproxy", Shape::kWeak},
    {"weakref.ReferenceType", Shape::kWeak},
    {"weakref.ProxyType", Shape::kWeak},
    {"weakref.CallableProxyType", Shape::kWeak},
    {"list", Shape::kList},
    {"tuple", Shape::kTuple},
    {"dict", Shape::kDict},
    {"set", Shape::kSet},
    {"frozenset", Shape::kSet},
    {"collections.deque", Shape::kDeque},
    {"_queue.SimpleQueue", Shape::kRing},
    {"type", Shape::kType},
    {"module", Shape::kModule},
    {"function", Shape::kFunction},
    {"code", Shape::kCode},
    {"cell", Shape::kCell},
    {"frame", Shape::kFrame},
    {"generator", Shape::kGenerator},
    {"coroutine", Shape::kGenerator},
    {"async_generator", Shape::kGenerator},
    {"traceback", Shape::kTraceback},
    {"_thread._local", Shape::kThreadLocal},
    {"functools._lru_cache_wrapper", Shape::kCache},
    {"functools._lru_list_elem", Shape::kCacheLink},
    {"bytearray", Shape::kByteArray},
    {"array.array", Shape::kStdArray},
    {"memoryview", Shape::kMemoryView},
    {"mmap.mmap", Shape::kMmap},
    {"_io.FileIO", Shape::kFile},
    {"_socket.socket", Shape::kDescriptor},
    {"select.epoll", Shape::kDescriptor},
    {"numpy.ndarray", Shape::kNumpyArray},
    {"torch._C.TensorBase", Shape::kTensor},
    {"torch._C._TensorBase", Shape::kTensor},
    {"torch._C.StorageBase", Shape::kStorage},
    {"torch._C._FunctionBase", Shape::kAutogradContext},
};

constexpr std::pair<std::string_view, Wrapper> kWrappers[] = {
    {"threading.Thread", Wrapper::kThread},
    {"subprocess.Popen", Wrapper::kSubprocess},
    {"multiprocessing.popen_fork.Popen", Wrapper::kForked},
    {"multiprocessing.connection._ConnectionBase", Wrapper::kConnection},
    {"multiprocessing.shared_memory.SharedMemory", Wrapper::kSharedMemory},
};

// Their objects own nothing but what they point to.
constexpr std::string_view kPlainModules[] = {"_io",      "_thread",   "_queue",    "collections",
                                              "datetime", "functools", "itertools", "re",
                                              "select",   "types"};

Shape ShapeNamed(std::string_view name, uint64_t flags, uint32_t minor) {
  // A user's class may be called frame or cell.
  if ((flags & kTypeOnHeap) != 0 && name.find('.') == std::string_view::npos) return Shape::kPlain;
  for (const auto& [known, shape] : kShapes) {
    // Until 3.13 a SimpleQueue has a list.
    if (known == name && (shape != Shape::kRing || minor >= 13)) return shape;
  }
  return Shape::kPlain;
}

// Whether ObjectReader finds by itself all that the shape's own fields refer to.
bool IsExplained(Shape shape) {
  switch (shape) {
    case Shape::kPlain:
    case Shape::kFunction:
    case Shape::kCode:
    case Shape::kTraceback:
    case Shape::kThreadLocal:
    case Shape::kMemoryView:
    case Shape::kTensor:
    case Shape::kAutogradContext:
      return false;
    default:
      return true;
  }
}

}  // namespace

std::string Qualified(std::string_view module, std::string_view name) {
  if (module.empty() || module == "builtins") return std::string(name);
  return std::string(module) + "." + std::string(name);
}

bool Type::Is(std::string_view qualified) const {
  return std::ranges::find(lineage, qualified) != lineage.end();
}

void Types::ForgetFailures() {
  last_address_ = 0;
  last_ = nullptr;
}

const Type* Types::Guess(Address object) {
  const Type* type = Of(object);
  if (type == nullptr || type->shape == Shape::kType) return type;
  Memory& memory = python_->memory();
  if ((type->flags & kTypeCollected) != 0 && !python_->layout().free_threaded) {
    const Address links = object - kCollectorLinksSize;
    const Address next = memory.Read(links) & ~kCollectorFlags;
    const Address previous = memory.Read(links + kWord) & ~kCollectorFlags;
    // One neighbour may have changed since we read its page.
    const bool sound = next == 0 ? previous == 0
                                 : (memory.Read(next + kWord) & ~kCollectorFlags) == links ||
                                       (memory.Read(previous) & ~kCollectorFlags) == links;
    if (!sound) return nullptr;
  }
  const bool counted = type->collection() || type->shape == Shape::kStr ||
                       (type->item_size != 0 && type->shape == Shape::kPlain);
  // No length is a pointer to a type.
  const uint64_t length = counted ? python_->Length(object) : 0;
  return length >> 36 == 0 && (!LooksLikePointer(length) || !IsType(length)) ? type : nullptr;
}

const Type* Types::At(Address type) { return At(type, 0); }

const Type* Types::At(Address type, int depth) {
  if (const auto known = types_.find(type); known != types_.end()) return known->second.get();
  if (depth > kDeepestLineage || !IsType(type)) return nullptr;
  std::unique_ptr<Type> read = Read(type, depth);
  if (read == nullptr) return nullptr;
  bytes_ += sizeof(Type) + read->members.size() * sizeof(Type::Member) +
            read->unexplained.size() * sizeof(Type::Unexplained);
  for (const std::string& name : read->lineage) bytes_ += sizeof(std::string) + name.size();
  return types_.try_emplace(type, std::move(read)).first->second.get();
}

bool Types::IsType(Address type) const {
  if (!LooksLikePointer(type) || python_->References(type) == 0 ||
      !LooksLikePointer(python_->Field(type, python_body::kTypeName) / kWord * kWord)) {
    return false;
  }
  // Up to 3.9 some static types are used without ever being made ready.
  const uint64_t flags = python_->Field(type, python_body::kTypeFlags);
  if ((flags & kTypeReady) == 0 && ((flags & kTypeOnHeap) != 0 || python_->minor() > 9))
    return false;
  for (int step = 0; step < 4; ++step) {
    type = python_->TypeOf(type);
    if (type == python_->symbols().type_type) return true;
    if (!LooksLikePointer(type) ||
        (python_->Field(type, python_body::kTypeFlags) & kTypeOfTypes) == 0) {
      break;
    }
  }
  return false;
}

std::pair<std::string, std::string> Types::ModuleAndName(Address type) const {
  const std::string name =
      python_->memory().CString(python_->Field(type, python_body::kTypeName), kLongestTypeName);
  const size_t dot = name.rfind('.');
  std::pair<std::string, std::string> result = {dot == name.npos ? "" : name.substr(0, dot),
                                                name.substr(dot + 1)};
  if ((python_->Field(type, python_body::kTypeFlags) & kTypeOnHeap) == 0) return result;
  const Address dict = python_->Field(type, python_body::kTypeDict);
  std::string module = python_->Text(python_->Lookup(dict, "__module__"), kLongestTypeName);
  std::string qualified =
      python_->Text(python_->Field(type, python_->heap().type_qualified_name), kLongestTypeName);
  if (!module.empty()) result.first = std::move(module);
  if (!qualified.empty()) result.second = std::move(qualified);
  return result;
}

std::unique_ptr<Type> Types::Read(Address address, int depth) {
  const Interpreter& python = *python_;
  const uint64_t basic_size = python.Field(address, python_body::kTypeBasicSize);
  const uint64_t item_size = python.Field(address, python_body::kTypeItemSize);
  if (basic_size < python.header_size() || std::max(basic_size, item_size) > kLargestBasicSize) {
    return nullptr;
  }
  auto type = std::make_unique<Type>();
  uint32_t inherited = python.header_size();
  if (const Address base_address = python.Field(address, python_body::kTypeBase)) {
    const Type* base = At(base_address, depth + 1);
    if (base == nullptr || base->lineage.size() > kDeepestLineage) return nullptr;
    *type = *base;
    inherited = base->basic_size;
    // The classes of io put their own fields where their base has its dict.
    if (base->dict_offset > 0 &&
        base->dict_offset != python.Field<int64_t>(address, python_body::kTypeDictOffset) &&
        base->dict_offset < inherited) {
      inherited = base->dict_offset;
    }
  }
  std::tie(type->module, type->name) = ModuleAndName(address);
  if (type->name.empty()) type->name = "object";  // type("", (), {}) has none.
  type->lineage.insert(type->lineage.begin(), Qualified(type->module, type->name));
  for (const auto& [name, wrapper] : kWrappers) {
    if (name == type->lineage[0]) type->wrapper = wrapper;
  }
  // An optimizer has a shorter way to the parameters than their model has.
  type->borrows = type->Is("torch.optim.optimizer.Optimizer");
  type->flags = python.Field(address, python_body::kTypeFlags);
  type->basic_size = basic_size;
  type->item_size = item_size;
  type->dict_offset = python.Field<int64_t>(address, python_body::kTypeDictOffset);
  type->managed_dict = python.minor() >= 11 && (type->flags & kTypeManagedDict) != 0;
  type->inline_values = python.minor() >= 13 && (type->flags & kTypeInlineValues) != 0;
  const bool linked = (type->flags & kTypeCollected) != 0 && !python.layout().free_threaded;
  const bool managed =
      type->managed_dict || (python.minor() >= 12 && (type->flags & kTypeManagedWeakList) != 0);
  type->before = (linked ? kCollectorLinksSize : 0) + (managed ? 2 * kWord : 0);
  type->shared_keys =
      type->managed_dict && (type->flags & kTypeOnHeap) != 0
          ? python.memory().Read(python.At(address, python.heap().type_qualified_name) + kWord)
          : 0;
  ReadOwnFields(address, inherited, *type);
  return type;
}

// Those that it adds to its base's, which end at `from`.
void Types::ReadOwnFields(Address address, uint32_t from, Type& type) const {
  const Interpreter& python = *python_;
  Memory& memory = python.memory();
  const std::string name =
      memory.CString(python.Field(address, python_body::kTypeName), kLongestTypeName);
  if (const Shape shape = ShapeNamed(name, type.flags, python.minor()); shape != Shape::kPlain) {
    type.shape = shape;
    type.shape_size = type.basic_size;
    if (IsExplained(shape)) return;
  }
  // What follows the items of a variable length has no fixed place.
  if (type.item_size != 0 && type.shape != Shape::kCode && type.shape != Shape::kMemoryView) return;

  std::vector<int64_t> explained = {
      type.dict_offset, python.Field<int64_t>(address, python_body::kTypeWeakListOffset)};
  Address member = python.Field(address, python_body::kTypeMembers);
  for (size_t i = 0; i < kMostMembers && memory.Read(member) != 0; ++i, member += kMemberSize) {
    const int kind = memory.Read<int>(member + kMemberType);
    const auto offset = memory.Read<int64_t>(member + kMemberOffset);
    if (offset < from || offset >= type.basic_size ||
        std::ranges::find(explained, offset) != explained.end()) {
      continue;
    }
    explained.push_back(offset);
    if ((kind == kMemberObject || kind == kMemberObjectOrError) &&
        type.members.size() < kMostMembers) {
      type.members.push_back(
          {static_cast<uint32_t>(offset), memory.CString(memory.Read(member), kLongestTypeName)});
    }
  }

  // A type that the collector ignores has no references, as a rule, whatever its words look like.
  const bool refers = (type.flags & kTypeCollected) != 0 || type.shape == Shape::kCode;
  const bool core = name.find('.') == name.npos &&
                    memory.RegionOf(address).end == memory.RegionOf(python.symbols().type_type).end;
  const bool owns = !core && (type.shape == Shape::kPlain || type.shape_size != type.basic_size);
  if (type.shape == Shape::kDict || !(refers || owns)) return;  // An OrderedDict's links.
  for (uint32_t offset = (from + kWord - 1) / kWord * kWord;
       offset + kWord <= std::min(type.basic_size, kMostBytesGuessedAt); offset += kWord) {
    if (std::ranges::find(explained, offset) == explained.end()) {
      type.unexplained.push_back({.offset = offset, .may_be_object = refers, .may_own = owns});
      type.extension =
          type.extension || (owns && std::ranges::count(kPlainModules, type.module) == 0);
    }
  }
}

}  // namespace gputrace::inspect
