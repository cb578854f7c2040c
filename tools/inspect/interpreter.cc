#include "tools/inspect/interpreter.h"

#include <algorithm>
#include <bit>

#include "cpython/published.h"
#include "cpython/text.h"
#include "spdlog/fmt/fmt.h"

namespace gputrace::inspect {
namespace {

constexpr uint32_t kFirstMinorWithVersionSymbol = 11;
constexpr uint64_t kLongestSmallDict = 1 << 16;

absl::Status UnknownPython(uint32_t version) {
  const std::string name =
      version == 0 ? "this Python"
                   : fmt::format("this build of Python {}.{}", version >> 24, version >> 16 & 0xff);
  return absl::UnimplementedError(
      fmt::format("the layout of {} is unknown: gputrace reads releases of CPython 3.{} to 3.{}",
                  name, std::begin(kPythonLayouts)->minor, std::rbegin(kPythonLayouts)->minor));
}

}  // namespace

Interpreter::Interpreter(Memory& memory, const PythonSymbols& symbols, const PythonLayout& layout)
    : memory_(&memory),
      symbols_(symbols),
      layout_(layout),
      heap_(*FindPythonHeapLayout(layout.minor, layout.free_threaded)) {}

absl::StatusOr<Interpreter> Interpreter::Find(Memory& memory, const PythonSymbols& symbols) {
  const uint32_t version = symbols.version != 0 ? memory.Read<uint32_t>(symbols.version) : 0;
  const uint32_t minor = version >> 16 & 0xff;
  const bool publishes = minor >= kFirstMinorToPublish;
  const bool free_threaded =
      publishes && memory.Read(symbols.runtime + kPublishedFreeThreaded) != 0;
  bool idle = false;
  // The oldest versions tell theirs only through objects, so each of their layouts is tried.
  for (const PythonLayout& layout : kPythonLayouts) {
    if (symbols.runtime == 0 || layout.free_threaded != free_threaded ||
        (version == 0 ? layout.minor >= kFirstMinorWithVersionSymbol : layout.minor != minor)) {
      continue;
    }
    Interpreter python(memory, symbols, layout);
    // Py_TRACE_REFS lengthens every object's header, and forks of CPython add to code objects.
    if (memory.Read(symbols.code_type + layout.object.type_basic_size) != layout.code.basic_size ||
        (publishes && !python.TakePublishedOffsets())) {
      continue;
    }
    python.state_ = memory.Read(symbols.runtime + python.heap_.runtime.interpreters + kWord);
    python.version_ = python.StatedVersion();
    if (python.version_ >> 16 == (0x300U | layout.minor)) {
      if ((python.version_ >> 4 & 0xf) >= kCandidate) return python;
      return UnknownPython(python.version_);
    }
    idle = idle || python.state_ == 0 || (version != 0 && python.version_ == 0);
  }
  if (idle) return absl::NotFoundError("its interpreter has not started yet, or has shut down");
  return UnknownPython(version);
}

bool Interpreter::TakePublishedOffsets() {
  if (memory_->Read(symbols_.runtime) != kPublishedCookie) return false;
  PythonRuntimeLayout& runtime = heap_.runtime;
  for (FieldOffset* field : {&runtime.interpreters, &runtime.threads, &runtime.modules,
                             &runtime.collector, &runtime.thread_id}) {
    const uint64_t offset = memory_->Read(symbols_.runtime + *field);
    if (offset >= kNoField) return false;
    *field = static_cast<FieldOffset>(offset);
  }
  return ApplyPublishedOffsets(*memory_, symbols_.runtime, layout_);
}

uint32_t Interpreter::StatedVersion() {
  // An import may be replacing the table of modules just now.
  for (int attempt = 0; attempt < 3; ++attempt, memory_->Forget()) {
    const auto version = Number(Lookup(GlobalsOf(Lookup(modules(), "sys")), "hexversion"));
    if (version) return static_cast<uint32_t>(*version);
  }
  return 0;
}

Address Interpreter::collector() const {
  return (minor() == 8 ? symbols_.runtime : state_) + heap_.runtime.collector;
}

bool Interpreter::has_subinterpreters() const {
  return memory_->Read(symbols_.runtime + heap_.runtime.interpreters) != state_;
}

uint64_t Interpreter::References(Address object) const {
  if (layout_.free_threaded) {
    const int64_t count =
        memory_->Read<uint32_t>(object + kLocalReferences) +
        (memory_->Read<int64_t>(object + kSharedReferences) >> kSharedReferencesShift);
    // One whose references are deferred has an offset added.
    constexpr int64_t kDeferred = INT64_MAX / 8;
    const auto near = [&](int64_t base) {
      return count > base - (1 << 20) && count - base <= UINT32_MAX;
    };
    return count > 0 && (near(0) || near(kDeferred)) ? count : 0;
  }
  // A freed object's count becomes a link of the allocator's. Since 3.14 the top bits are flags,
  // and extensions for older versions can carry an immortal's count over 32 bits.
  const uint64_t count = memory_->Read(object) & 0xffff'ffff'ffff;
  return count >> 33 != 0 ? 0 : count;
}

bool Interpreter::HasFlag(Address object, uint64_t flag) const {
  return LooksLikePointer(object) && (Field(TypeOf(object), python_body::kTypeFlags) & flag) != 0;
}

std::string Interpreter::Text(Address str, size_t longest) const {
  if (!IsStr(str)) return {};
  const PythonStr characters = ReadStr(*memory_, layout_, str);
  std::string text(std::min(longest, std::min(characters.length, longest) * 4), '\0');
  text.resize(EncodeUtf8(*memory_, characters, EscapedBytes::kRestore, text).size());
  return text;
}

bool Interpreter::TextIs(Address str, std::string_view ascii) const {
  return Length(str) == ascii.size() && Text(str) == ascii;
}

uint64_t Interpreter::Digits(Address number) const {
  const uint64_t size = Length(number);
  if (minor() >= 12) return size >> kIntSignBits;
  return static_cast<int64_t>(size) < 0 ? -size : size;
}

std::optional<uint64_t> Interpreter::Number(Address object) const {
  if (!HasFlag(object, kTypeOfInts)) return {};
  const uint64_t size = Length(object);
  const bool negative = minor() >= 12 ? (size & 3) == 2 : static_cast<int64_t>(size) < 0;
  if (negative || Digits(object) > 3) return {};
  uint64_t number = 0;
  for (uint64_t i = 0; i < Digits(object); ++i) {
    const Address digit = At(object, python_body::kIntDigits) + i * sizeof(uint32_t);
    number |= uint64_t{memory_->Read<uint32_t>(digit)} << (i * kIntDigitBits);
  }
  return number;
}

Address Interpreter::TupleItem(Address tuple, uint64_t index) const {
  return index < Length(tuple) ? memory_->Read(At(tuple, heap_.tuple_items) + index * kWord) : 0;
}

DictKeys Interpreter::KeysAt(Address keys) const {
  constexpr uint32_t kLargestTable = 40;  // As a power of two.
  uint64_t slots = 0;
  uint64_t index_bytes = 0;
  uint64_t stride = 3 * kWord;
  if (minor() >= 11) {
    const auto table = memory_->Read<uint8_t>(keys + kDictTableSize);
    const auto indices = memory_->Read<uint8_t>(keys + kDictIndexBytes);
    if (table > kLargestTable || indices > table + 3 || indices < table) return {};
    slots = uint64_t{1} << table;
    index_bytes = uint64_t{1} << indices;
    if (memory_->Read<uint8_t>(keys + kDictKind) != 0) stride = 2 * kWord;
  } else {
    slots = memory_->Read(keys + kDictTableSize);
    if (!std::has_single_bit(slots) || slots >> kLargestTable != 0) return {};
    index_bytes = slots * (slots <= 0xff ? 1 : slots <= 0xffff ? 2 : slots <= 0xffffffff ? 4 : 8);
  }
  const uint64_t count = memory_->Read(keys + heap_.dict.entry_count);
  if (!LooksLikePointer(keys) || count > slots) return {};
  const uint64_t before_entries = heap_.dict.indices + index_bytes;
  return {.address = keys,
          .size = before_entries + slots * 2 / 3 * stride,
          .entries = keys + before_entries,
          .count = count,
          .stride = stride};
}

void Interpreter::ForEachItem(Address dict, absl::FunctionRef<void(Address, Address)> visit) const {
  if (!IsDict(dict)) return;
  const DictKeys keys = KeysAt(Field(dict, python_body::kDictKeys));
  const Address values = Field(dict, python_body::kDictValues);
  for (uint64_t i = 0; i < std::min(keys.count, kLongestSmallDict); ++i) {
    const Address end = keys.entries + (i + 1) * keys.stride;
    const Address value =
        memory_->Read(values != 0 ? values + heap_.dict.values + i * kWord : end - kWord);
    if (value != 0) visit(memory_->Read(end - 2 * kWord), value);
  }
}

Address Interpreter::Lookup(Address dict, std::string_view key) const {
  Address found = 0;
  ForEachItem(dict, [&](Address name, Address value) {
    if (found == 0 && TextIs(name, key)) found = value;
  });
  return found;
}

}  // namespace gputrace::inspect
