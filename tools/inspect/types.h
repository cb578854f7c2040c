// Python's types, which describe their instances: sizes, slots, and the place of the dict.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/inspect/interpreter.h"

namespace gputrace::inspect {

// The native base of a type, where more must be known of it than the type tells.
enum class Shape : uint8_t {
  kPlain,
  kStr,
  kInt,
  kWeak,
  kList,
  kTuple,
  kDict,
  kSet,
  kDeque,
  kRing,
  kType,
  kModule,
  kFunction,
  kCode,
  kCell,
  kFrame,
  kGenerator,
  kTraceback,
  kThreadLocal,
  kCache,
  kCacheLink,
  kByteArray,
  kStdArray,
  kMemoryView,
  kMmap,
  kFile,
  kDescriptor,
  kNumpyArray,
  kTensor,
  kStorage,
  kAutogradContext,
};

// Classes of the standard library that have an fd, a thread or a process as a plain number.
enum class Wrapper : uint8_t { kNone, kThread, kSubprocess, kForked, kConnection, kSharedMemory };

struct Type {
  struct Member {
    uint32_t offset;
    std::string name;
  };
  // A word of a native type that the type does not explain.
  struct Unexplained {
    uint32_t offset;
    bool may_be_object;
    bool may_own;  // It may point to an extension's own memory.
  };

  bool Is(std::string_view qualified) const;
  bool collection() const { return shape >= Shape::kList && shape <= Shape::kRing; }
  std::string_view package() const { return std::string_view(module).substr(0, module.find('.')); }

  std::string module;
  std::string name;                  // Outer.Inner
  std::vector<std::string> lineage;  // Its own name with the module's, and then its bases'.
  Shape shape = Shape::kPlain;
  Wrapper wrapper = Wrapper::kNone;
  uint64_t flags = 0;
  uint32_t basic_size = 0;
  uint32_t shape_size = 0;  // The basic size of the base that has the shape.
  uint32_t item_size = 0;
  uint32_t before = 0;  // Bytes allocated before an instance.
  int64_t dict_offset = 0;
  bool borrows = false;    // What it refers to is better known by another path, if there is one.
  bool extension = false;  // It has native fields that may own something.
  bool managed_dict = false;
  bool inline_values = false;
  Address shared_keys = 0;
  std::vector<Member> members;
  std::vector<Unexplained> unexplained;
};

class Types {
 public:
  explicit Types(const Interpreter& python) : python_(&python) {}

  // Null unless that is a type. The result lasts as long as this.
  const Type* At(Address type);

  // Null unless that is a live object.
  const Type* Of(Address object) {
    if (!LooksLikePointer(object) || python_->References(object) == 0) return nullptr;
    const Address type = python_->TypeOf(object);
    if (type != last_address_) last_ = At(last_address_ = type);
    return last_;
  }

  // For a word that may be anything. A count and a type's address can be neighbours by chance, so
  // the rest of the object has to be sound too.
  const Type* Guess(Address object);

  // Makes it ask again about addresses at which it found no type.
  void ForgetFailures();

  uint64_t bytes() const { return bytes_; }

 private:
  bool IsType(Address type) const;
  std::pair<std::string, std::string> ModuleAndName(Address type) const;
  std::unique_ptr<Type> Read(Address address, int depth);
  const Type* At(Address type, int depth);
  void ReadOwnFields(Address address, uint32_t from, Type& type) const;

  const Interpreter* python_;
  absl::flat_hash_map<Address, std::unique_ptr<Type>> types_;
  Address last_address_ = 0;
  const Type* last_ = nullptr;
  uint64_t bytes_ = 0;
};

// With its module, unless that is builtins.
std::string Qualified(std::string_view module, std::string_view name);

}  // namespace gputrace::inspect
