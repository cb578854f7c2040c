// The CPython of another process: which layout it has, and its plainest objects.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cpython/heap_layouts.h"
#include "cpython/layouts.h"
#include "tools/inspect/memory.h"
#include "tools/inspect/target.h"

namespace gputrace::inspect {

// The keys of a dict, or those that a class's instances share.
struct DictKeys {
  Address address = 0;
  uint64_t size = 0;  // In bytes.
  Address entries = 0;
  uint64_t count = 0;
  uint64_t stride = 0;  // Each entry ends with its key and its value.

  bool operator==(const DictKeys&) const = default;
};

// Nothing here checks that an address is an object of the right type. If it is not, the answer is
// nonsense, of a bounded size.
class Interpreter {
 public:
  // Fails as LookInside does. `memory` must outlive the result.
  static absl::StatusOr<Interpreter> Find(Memory& memory, const PythonSymbols& symbols);

  Memory& memory() const { return *memory_; }
  const PythonLayout& layout() const { return layout_; }
  const PythonHeapLayout& heap() const { return heap_; }
  const PythonSymbols& symbols() const { return symbols_; }
  uint32_t version() const { return version_; }
  uint32_t minor() const { return layout_.minor; }

  Address first_thread() const { return memory_->Read(state_ + heap_.runtime.threads); }
  Address modules() const { return memory_->Read(state_ + heap_.runtime.modules); }
  Address collector() const;
  bool has_subinterpreters() const;

  uint64_t header_size() const { return layout_.object.size; }
  Address At(Address object, BodyOffset field) const {
    return object + header_size() + static_cast<uint16_t>(field);
  }
  template <typename T = uint64_t>
  T Field(Address object, BodyOffset field) const {
    return memory_->Read<T>(At(object, field));
  }

  Address TypeOf(Address object) const { return memory_->Read(object + layout_.object.type); }
  uint64_t Length(Address object) const { return memory_->Read(object + layout_.object.size); }
  // 0 for one that has been freed.
  uint64_t References(Address object) const;

  bool IsStr(Address object) const { return HasFlag(object, kTypeOfStrs); }
  bool IsDict(Address object) const { return HasFlag(object, kTypeOfDicts); }
  // Empty unless it is a str. It is cut at `longest` bytes.
  std::string Text(Address str, size_t longest = 1024) const;
  bool TextIs(Address str, std::string_view ascii) const;
  // Empty unless it is an int of up to 64 bits that is not negative.
  std::optional<uint64_t> Number(Address object) const;
  uint64_t Digits(Address number) const;
  // 0 beyond its end.
  Address TupleItem(Address tuple, uint64_t index) const;

  DictKeys KeysAt(Address keys) const;
  // Of a small dict. `visit` gets each key and its value.
  void ForEachItem(Address dict, absl::FunctionRef<void(Address, Address)> visit) const;
  // 0 if the small dict has no such key.
  Address Lookup(Address dict, std::string_view key) const;
  Address GlobalsOf(Address module) const { return Field(module, BodyOffset{0}); }

 private:
  Interpreter(Memory& memory, const PythonSymbols& symbols, const PythonLayout& layout);

  bool HasFlag(Address object, uint64_t flag) const;
  bool TakePublishedOffsets();
  // What sys.hexversion says by this layout, or 0.
  uint32_t StatedVersion();

  Memory* memory_;
  PythonSymbols symbols_;
  PythonLayout layout_;
  PythonHeapLayout heap_;
  uint32_t version_ = 0;
  Address state_ = 0;
};

}  // namespace gputrace::inspect
